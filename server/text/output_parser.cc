#include "server/text/output_parser.h"

#include <algorithm>

#include "server/text/harmony_parser.h"
#include "server/text/marker_parser.h"

namespace shoal {

std::unique_ptr<OutputParser> OutputParser::For(const OutputRules& rules) {
  if (rules.harmony) return std::make_unique<HarmonyParser>(rules);
  return std::make_unique<MarkerParser>(rules);
}

size_t OutputParser::UnfinishedMarker(std::string_view text, std::string_view marker) {
  size_t size = std::min(marker.size() - 1, text.size());
  while (!text.ends_with(marker.substr(0, size))) --size;
  return size;
}

}  // namespace shoal
