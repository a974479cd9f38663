#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/call_reader.h"
#include "server/text/json_value_scanner.h"

namespace shoal {

// Reads {"name": …, "arguments": {…}}, or an array of those.
class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(std::string_view closer, int first_index) : CallReader(closer, first_index) {}

 private:
  enum class Expect { kCall, kKey, kRestOfKey, kColon, kValue, kRestOfValue };

  bool Read(char byte, std::vector<CallDelta>& calls) override;
  bool BeforeCall(char byte);
  bool BeforeKey(char byte, std::vector<CallDelta>& calls);
  bool InValue(char byte, std::vector<CallDelta>& calls);
  void SendArguments(std::vector<CallDelta>& calls);

  Expect expect_ = Expect::kCall;
  bool in_array_ = false;
  JsonValueScanner scanner_;
  std::string key_;
  std::string value_;      // The JSON of the value being read.
  std::string arguments_;  // Not sent yet.
};

}  // namespace shoal
