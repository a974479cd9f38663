#include "server/text/json_call_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "server/text/json_file.h"

namespace shoal {
namespace {

std::optional<std::string> Unquoted(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const absl::StatusOr<nlohmann::ordered_json> parsed = ParseJson(json);
  if (!parsed.ok()) return std::nullopt;
  return parsed->get<std::string>();
}

}  // namespace

bool JsonCallReader::Read(char byte, std::vector<CallDelta>& calls) {
  const bool blank = absl::ascii_isspace(byte);
  switch (expect_) {
    case Expect::kCall:
      return blank || BeforeCall(byte);
    case Expect::kKey:
      return blank || byte == ',' || BeforeKey(byte, calls);
    case Expect::kRestOfKey:
      key_ += byte;
      if (scanner_.Push(byte)) expect_ = Expect::kColon;
      return true;
    case Expect::kColon:
      if (byte == ':') expect_ = Expect::kValue;
      return blank || byte == ':';
    case Expect::kValue:
      if (blank) return true;
      expect_ = Expect::kRestOfValue;
      value_.clear();
      return InValue(byte, calls);
    case Expect::kRestOfValue:
      return InValue(byte, calls);
  }
  return false;
}

bool JsonCallReader::BeforeCall(char byte) {
  if (byte == '{') {
    expect_ = Expect::kKey;
    named = arguments_done = false;
    return true;
  }
  if (byte == '[') return !std::exchange(in_array_, true);
  if (byte == ']' && named) return EndCalls();
  return byte == ',' && in_array_;
}

bool JsonCallReader::BeforeKey(char byte, std::vector<CallDelta>& calls) {
  if (byte == '"') {
    expect_ = Expect::kRestOfKey;
    key_ = byte;
    scanner_ = {.in_string = true};
    return true;
  }
  if (byte != '}' || !named) return false;
  if (!std::exchange(arguments_done, true)) arguments_ = "{}";
  SendArguments(calls);
  expect_ = Expect::kCall;
  return in_array_ || EndCalls();
}

bool JsonCallReader::InValue(char byte, std::vector<CallDelta>& calls) {
  if (!scanner_.in_value() && (byte == ',' || byte == '}' || byte == ']')) {
    // A number, true, false or null has ended.
    expect_ = Expect::kKey;
    return !value_.empty() && Read(byte, calls);
  }
  value_ += byte;
  const bool is_arguments =
      !arguments_done && (key_ == R"("arguments")" || key_ == R"("parameters")");
  if (is_arguments && value_.front() == '{') arguments_ += byte;
  if (scanner_.Push(byte)) {
    expect_ = Expect::kKey;
    if (is_arguments) {
      // Some models write the arguments as a string of JSON.
      if (value_.front() != '{') arguments_ = Unquoted(value_).value_or(value_);
      arguments_done = true;
    } else if (key_ == R"("name")" && !named) {
      std::optional<std::string> name = Unquoted(value_);
      if (!name || name->empty()) return false;
      BeginCall(*std::move(name), calls);
    }
  }
  SendArguments(calls);
  return true;
}

void JsonCallReader::SendArguments(std::vector<CallDelta>& calls) {
  if (named) AddArguments(std::exchange(arguments_, {}), calls);
}

}  // namespace shoal
