#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"
#include "server/text/call_reader.h"
#include "server/text/output_format.h"

namespace shoal {

// Reads the calls that are written in CallTags, and gives the arguments as JSON. A string has no
// quotes there, so unless a value is flagged, only the tool's schema says what it is.
class TagCallReader final : public CallReader {
 public:
  // `schemas` maps tools' names to their parameters. It may be null. It and `tags` must outlive
  // this.
  TagCallReader(const CallTags& tags, std::string_view closer, int first_index,
                const nlohmann::ordered_json* schemas);

 private:
  enum class Expect { kFunction, kName, kFirstTag, kParameter, kKey, kText, kValue };

  bool Read(char byte, std::vector<CallDelta>& calls) override;
  bool BetweenFunctions();
  bool InName(char byte, std::vector<CallDelta>& calls);
  bool InFirstTag(std::vector<CallDelta>& calls);
  void BeginFunction(std::vector<CallDelta>& calls);
  bool BetweenParameters(std::vector<CallDelta>& calls);
  void BeginValue(std::vector<CallDelta>& calls);
  void EndValue(std::vector<CallDelta>& calls);
  void InText(std::vector<CallDelta>& calls);
  std::string_view WithoutFirstPadding(std::string_view text) const;
  // Moves on, and returns what was held less its last `dropped` bytes.
  std::string Take(size_t dropped, Expect next);

  const CallTags& tags_;
  const nlohmann::ordered_json* const schemas_;
  const nlohmann::ordered_json* parameters_ = nullptr;  // The tool's schema, if it is known.
  const nlohmann::ordered_json* parameter_ = nullptr;   // The value's.
  Expect expect_;
  std::string name_;
  std::string held_;
  bool has_calls_ = false;
  bool has_parameters_ = false;
  bool flagged_json_ = false;
  bool starts_text_ = false;
};

}  // namespace shoal
