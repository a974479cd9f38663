#include "server/text/section_call_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "server/text/numbered_call_id.h"

namespace shoal {
namespace {

std::string WithoutBlanks(std::string_view marker) {
  std::string text(marker);
  std::erase_if(text, absl::ascii_isspace);
  return text;
}

}  // namespace

SectionCallReader::SectionCallReader(const CallSection& section, std::string_view closer,
                                     int first_index)
    : CallReader(/*closer=*/"", first_index),
      before_name_(WithoutBlanks(section.before_name)),
      before_arguments_(WithoutBlanks(section.before_arguments)),
      after_arguments_(WithoutBlanks(section.after_arguments)),
      section_closer_(closer),
      numbered_(section.numbered) {}

bool SectionCallReader::Read(char byte, std::vector<CallDelta>& calls) {
  if (expect_ == Expect::kMarker) return InMarker(byte);
  return expect_ == Expect::kName ? InName(byte, calls) : InArguments(byte, calls);
}

bool SectionCallReader::InMarker(char byte) {
  if (!absl::ascii_isspace(byte)) held_ += byte;
  if (held_ == before_name_) {
    held_.clear();
    expect_ = Expect::kName;
    return true;
  }
  if (!has_calls_) return before_name_.starts_with(held_);
  if (held_ == section_closer_) return EndCalls();
  if (held_ == after_arguments_) held_.clear();
  if (held_.empty()) Claim();
  return before_name_.starts_with(held_) || after_arguments_.starts_with(held_) ||
         section_closer_.starts_with(held_);
}

bool SectionCallReader::InName(char byte, std::vector<CallDelta>& calls) {
  held_ += byte;
  if (!held_.ends_with(before_arguments_)) return !held_.ends_with(section_closer_);
  std::string_view name = absl::StripAsciiWhitespace(absl::StripSuffix(held_, before_arguments_));
  if (numbered_) name = NumberedCallId::Parse(name).name;
  if (name.empty()) return false;
  BeginCall(std::string(name), calls);
  held_.clear();
  scanner_ = {};
  has_calls_ = true;
  has_arguments_ = false;
  expect_ = Expect::kArguments;
  return true;
}

bool SectionCallReader::InArguments(char byte, std::vector<CallDelta>& calls) {
  if (!scanner_.in_value() && absl::ascii_isspace(byte)) return true;
  // Outside its strings JSON has no such byte, so even arguments that lack a bracket end here.
  const bool at_marker = !scanner_.in_string && byte == after_arguments_.front();
  if (!at_marker) {
    AddArguments({&byte, 1}, calls);
    has_arguments_ = true;
    if (!scanner_.Push(byte)) return true;
    Claim();
  }
  if (!has_arguments_) AddArguments("{}", calls);
  named = false;
  expect_ = Expect::kMarker;
  return !at_marker || InMarker(byte);
}

}  // namespace shoal
