#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/coordinator/generator.h"
#include "server/http/completion_request.h"
#include "server/text/detokenizer.h"
#include "server/text/stop_strings.h"
#include "server/text/tokenizer.h"

namespace shoal {

struct ScoredToken {
  OutputToken score;    // At position 0 it has no logprob.
  int64_t text_offset;  // Characters of the choice's text before it.
};

// What a choice has gained since it was last sent. Without streaming, that is the whole choice.
struct ChoiceDelta {
  int index = 0;
  bool first = false;
  MessageDelta message;               // In a text completion, all of it is content.
  std::vector<Token> token_ids;       // Generated ones only.
  std::vector<ScoredToken> logprobs;  // Empty unless asked for.
  FinishReason finish = FinishReason::kNone;
  bool made_calls = false;  // Set with `finish`.
};

// Turns the tokens of one choice into its message, and ends it at a stop string.
class ChoiceDecoder {
 public:
  // `request` and `model` must outlive this.
  ChoiceDecoder(const CompletionRequest& request, const ServedModel& model, int index);

  // Not to be called once finished. Tokens that follow a stop string are dropped.
  void Add(PromptUpdate update);

  // Whether there is a generated token or a finish that TakeDelta() has not returned.
  bool has_news() const { return !delta_.token_ids.empty() || finished(); }
  ChoiceDelta TakeDelta();

  int generated() const { return generated_; }
  FinishReason finish() const { return delta_.finish; }
  bool finished() const { return finish() != FinishReason::kNone; }

 private:
  void EchoPrompt(const Tokenizer& tokenizer);
  void AddGenerated(OutputToken token, bool is_stop_token);
  void AddText(const std::string& piece);
  void End(FinishReason finish);

  const CompletionRequest& request_;
  const TokenizedPrompt& prompt_;
  Detokenizer detokenizer_;
  StopScanner stop_scanner_;
  std::unique_ptr<OutputParser> parser_;
  ChoiceDelta delta_;
  int generated_ = 0;
  int64_t characters_ = 0;  // Including those that the scanner holds back.
};

}  // namespace shoal
