#include "server/text/call_reader.h"

#include <utility>

#include "absl/strings/ascii.h"

namespace shoal {

void AppendArguments(int index, std::string_view json, std::vector<CallDelta>& calls) {
  if (json.empty()) return;
  if (calls.empty() || calls.back().index != index) calls.push_back({index});
  calls.back().arguments += json;
}

bool CallReader::Push(char byte, std::vector<CallDelta>& calls) {
  unclaimed_ += byte;
  if (in_closer_) return InCloser();
  if (!Read(byte, calls)) return false;
  if (named) unclaimed_.clear();
  return true;
}

void CallReader::BeginCall(std::string name, std::vector<CallDelta>& calls) {
  calls.push_back({next_index_++, std::move(name)});
  named = true;
}

void CallReader::AddArguments(std::string_view json, std::vector<CallDelta>& calls) const {
  AppendArguments(next_index_ - 1, json, calls);
}

bool CallReader::EndCalls() {
  unclaimed_.clear();
  named = false;
  in_closer_ = true;
  return !closer_.empty();
}

bool CallReader::InCloser() {
  if (unclaimed_.size() == 1 && absl::ascii_isspace(unclaimed_.front())) unclaimed_.clear();
  if (unclaimed_ != closer_) return closer_.starts_with(unclaimed_);
  unclaimed_.clear();
  return false;
}

}  // namespace shoal
