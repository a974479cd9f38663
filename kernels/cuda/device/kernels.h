// Run() for every alternative of Kernel.
#pragma once

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/delta_rule.h"
#include "kernels/cuda/device/grouping.h"
#include "kernels/cuda/device/mailboxes.h"
#include "kernels/cuda/device/products.h"
#include "kernels/cuda/device/programs.h"
#include "kernels/cuda/device/rotation.h"
#include "kernels/cuda/device/routing.h"
#include "kernels/cuda/device/rows.h"
#include "kernels/cuda/device/sampling.h"
#include "kernels/cuda/device/summary_choice.h"
#include "kernels/cuda/device/token_exchange.h"
