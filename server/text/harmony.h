// The harmony format of gpt-oss. A turn is a series of messages, each of which has a channel and
// perhaps a recipient:
//
//   <|start|>assistant<|channel|>analysis<|message|>Reasoning<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME
//   <|constrain|>json<|message|>{}<|call|>
//   <|start|>assistant<|channel|>final<|message|>Content<|return|>
#pragma once

#include <string_view>

namespace shoal::harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";

inline constexpr std::string_view kRecipient = "to=";
inline constexpr std::string_view kFunctions = "functions.";

inline constexpr std::string_view kStopTokens[] = {kCall, kReturn};
inline constexpr std::string_view kMessageEnds[] = {kEnd, kCall, kReturn, kStart};

}  // namespace shoal::harmony
