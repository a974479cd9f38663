// Changes to a conversation that a family's template needs, where the API allows more than it does.
#pragma once

#include <cstdint>

#include "server/text/chat_template.h"

namespace shoal {

// Both take a conversation that has been checked.

// Gives a NumberedCallId to each call that has another kind of id, and to its result, since the
// model imitates what it sees. Returns the number of the next call.
int64_t NumberCalls(Conversation& conversation);

// Rewrites what gpt-oss's template would drop or refuse.
void FitToHarmony(Conversation& conversation);

}  // namespace shoal
