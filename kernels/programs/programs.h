#pragma once

#include "kernels/programs/delta_inputs.h"
#include "kernels/programs/gating.h"
#include "kernels/programs/streams.h"
#include "kernels/programs/summaries.h"

#define SHOAL_ROW_PROGRAMS                                                              \
  GateRows, NormAndGate, PrepareDeltaInputs, GatherStreams, SpreadToStreams, TurnHeads, \
      TurnHeadsBack, SlideWindow, Summarize
