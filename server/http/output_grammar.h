// The grammar of a whole turn: reasoning, calls and content, in the model's format.
#pragma once

#include "absl/status/statusor.h"
#include "server/grammar/formats.h"
#include "server/http/tools.h"
#include "server/text/output_parser.h"

namespace shoal {

// Reasoning is left free, and so is content if `content` is null. Then `use` must have tools. The
// arguments of a tool that is not strict follow its schema only if `all_schemas`.
absl::StatusOr<format::Format> OutputGrammar(const OutputRules& rules, const ToolUse& use,
                                             const format::Format* content, bool all_schemas);

}  // namespace shoal
