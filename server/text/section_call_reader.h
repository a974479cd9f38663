#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/call_reader.h"
#include "server/text/json_value_scanner.h"
#include "server/text/output_format.h"

namespace shoal {

// Reads the calls of a CallSection, and its closer. Whitespace may come anywhere among the markers.
class SectionCallReader final : public CallReader {
 public:
  SectionCallReader(const CallSection& section, std::string_view closer, int first_index);

 private:
  enum class Expect { kMarker, kName, kArguments };

  bool Read(char byte, std::vector<CallDelta>& calls) override;
  bool InMarker(char byte);
  bool InName(char byte, std::vector<CallDelta>& calls);
  bool InArguments(char byte, std::vector<CallDelta>& calls);

  // The markers, without whitespace.
  const std::string before_name_;
  const std::string before_arguments_;
  const std::string after_arguments_;
  const std::string_view section_closer_;
  const bool numbered_;

  Expect expect_ = Expect::kMarker;
  std::string held_;
  JsonValueScanner scanner_;
  bool has_calls_ = false;
  bool has_arguments_ = false;
};

}  // namespace shoal
