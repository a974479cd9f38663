// Turns the `prompt` or `messages` of a request into tokens. Problems are recorded in `fields`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "server/http/fields.h"
#include "server/http/served_model.h"

namespace shoal {

struct TokenizedPrompt {
  std::vector<Token> tokens;
  std::optional<std::string> text;  // Set if it was sent as a string.
  bool ends_mid_text = true;        // False if the output starts a new message.
  // Where a chat's prompt leaves the model. A template may open or close its reasoning for it.
  enum class Reasoning { kAhead, kOpen, kJustClosed, kOver } reasoning = Reasoning::kOver;
  int64_t next_call_number = 0;  // If the model numbers its calls.
};

// `prompt` is a string, an array of token ids, or an array of either.
std::vector<TokenizedPrompt> ReadRawPrompts(Fields& fields, const ServedModel& model,
                                            int vocab_size);

// Renders `messages` with the chat template.
TokenizedPrompt ReadChatPrompt(Fields& fields, const ServedModel& model);

}  // namespace shoal
