#include "server/http/choice_decoder.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace shoal {
namespace {

int64_t CountCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

Detokenizer DetokenizerFor(const CompletionRequest& request, const ServedModel& model,
                           const TokenizedPrompt& prompt) {
  // The parser must see its markers, and the text must be all that the grammar has matched.
  const bool matched = request.wanted_grammar.has_value();
  const bool parsed = request.output_rules.parses();
  const absl::Span<const std::string_view> markers = model.output_format.markers;
  return {*model.tokenizer, request.skip_special_tokens, !prompt.ends_mid_text && !matched,
          markers.first(matched || parsed ? markers.size() : 0)};
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const CompletionRequest& request, const ServedModel& model, int index)
    : request_(request),
      prompt_(request.prompt_of(index)),
      detokenizer_(DetokenizerFor(request, model, prompt_)),
      stop_scanner_(request.stop_strings),
      parser_(OutputParser::For(request.output_rules)),
      delta_{.index = index, .first = true} {
  if (request.echo) EchoPrompt(*model.tokenizer);
}

void ChoiceDecoder::EchoPrompt(const Tokenizer& tokenizer) {
  std::string& text = delta_.message.content;
  text = prompt_.text ? *prompt_.text : tokenizer.Decode(prompt_.tokens, false);
  characters_ = CountCharacters(text);
  if (!request_.sampling.score_prompt) return;

  Detokenizer detokenizer(tokenizer, /*skip_special_tokens=*/false, /*starts_text=*/true);
  int64_t offset = 0;
  for (const Token token : prompt_.tokens) {
    delta_.logprobs.push_back({{.token = token}, std::min(offset, characters_)});
    std::string piece = detokenizer.Push(token);
    if (offset == 0 && !text.starts_with(piece)) {
      // Neither an added BOS nor an added space is in the text that was sent.
      piece = piece.starts_with(' ') ? piece.substr(1) : "";
    }
    offset += CountCharacters(piece);
  }
}

void ChoiceDecoder::Add(PromptUpdate update) {
  for (OutputToken& token : update.tokens) {
    if (token.position < std::ssize(prompt_.tokens)) {
      // These all come before anything is sent, so the echo's entries are still here.
      delta_.logprobs.at(token.position).score = std::move(token);
      continue;
    }
    const bool is_stop = update.finish == FinishReason::kStop && &token == &update.tokens.back();
    AddGenerated(std::move(token), is_stop);
    if (finished()) return;
  }
  if (update.finish == FinishReason::kNone) return;
  AddText(detokenizer_.Finish());
  if (!finished()) End(update.finish);
}

void ChoiceDecoder::AddGenerated(OutputToken token, bool is_stop_token) {
  const Token id = token.token;
  ++generated_;
  delta_.token_ids.push_back(id);
  if (request_.sampling.top_logprobs) delta_.logprobs.push_back({std::move(token), characters_});
  if (!is_stop_token || request_.include_stop_in_output) AddText(detokenizer_.Push(id));
}

void ChoiceDecoder::AddText(const std::string& piece) {
  characters_ += CountCharacters(piece);
  parser_->Push(stop_scanner_.Push(piece, generated_ > request_.sampling.min_tokens),
                delta_.message);
  if (stop_scanner_.stopped()) End(FinishReason::kStop);
}

void ChoiceDecoder::End(FinishReason finish) {
  parser_->Push(stop_scanner_.Finish(), delta_.message);
  parser_->Finish(delta_.message);
  delta_.finish = finish;
  delta_.made_calls = parser_->made_calls();
}

ChoiceDelta ChoiceDecoder::TakeDelta() {
  return std::exchange(delta_, {.index = delta_.index, .finish = delta_.finish});
}

}  // namespace shoal
