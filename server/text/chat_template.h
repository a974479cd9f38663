#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"
#include "server/text/marked_text.h"

namespace shoal {

// Every string in here counts as the user's text, except a message's role if it is a standard one.
struct Conversation {
  nlohmann::ordered_json messages;   // An array of objects, each `content` a string or absent.
  nlohmann::ordered_json tools;      // Null if there are none.
  nlohmann::ordered_json variables;  // Null, or the request's chat_template_kwargs.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

// A checkpoint's Jinja chat template, rendered as transformers renders it, within the
// limits of jinja/limits.h. Immutable.
class ChatTemplate {
 public:
  // `file` replaces the checkpoint's own template. Fails with NotFound if there is neither.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(
      const std::filesystem::path& checkpoint, const std::optional<std::filesystem::path>& file);

  // The role `developer` becomes `system` unless the template knows it. Fails with InvalidArgument
  // if the template rejects the conversation.
  absl::StatusOr<MarkedText> Render(const Conversation& conversation) const;

  // Its text, followed by that of the template for tools if there is one.
  const std::string& source() const { return source_; }

  ~ChatTemplate();

 private:
  struct Program;

  ChatTemplate();

  std::unique_ptr<const Program> standard_;
  std::unique_ptr<const Program> for_tools_;  // Null unless the checkpoint has one of its own.
  std::map<std::string, std::string> special_tokens_;
  bool sorts_tools_ = false;
  std::string source_;
};

}  // namespace shoal
