#include "kernels/cpu/targets.h"

#include <type_traits>

#include "kernels/cpu/programs.h"

// Left out are targets that these kernels gain nothing from, and those whose vectors have no size
// at compile time, which tiles need.
#define HWY_DISABLED_TARGETS (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/targets.cc"
#include "hwy/foreach_target.h"

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/cache-inl.h"
#include "kernels/cpu/delta_rule-inl.h"
#include "kernels/cpu/matmul-inl.h"
#include "kernels/cpu/route-inl.h"
#include "kernels/cpu/rows-inl.h"
#include "kernels/cpu/sample-inl.h"
#include "kernels/cpu/sparse_attention-inl.h"

namespace shoal::cpu::HWY_NAMESPACE {

using cpu::Run;

absl::Status Run(const RouteAndRunAlone& op, ThreadPool& pool) {
  Run(op.route, pool);
  Run(op.pack, pool);
  absl::Status grouped = Run(op.group, pool);
  if (grouped.ok()) Run(op.run, pool);
  return grouped;
}

absl::Status RunOp(const Op& any_op, ThreadPool& pool) {
  return std::visit(
      [&]<typename Kind>(const Kind& op) {
        if constexpr (RowProgram<Kind>) {
          RunProgram(any_op, pool);
          return absl::OkStatus();
        } else if constexpr (std::is_void_v<decltype(Run(op, pool))>) {
          Run(op, pool);
          return absl::OkStatus();
        } else {
          return Run(op, pool);
        }
      },
      any_op);
}

}  // namespace shoal::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace shoal::cpu {

std::vector<Target> SupportedTargets() {
  std::vector<Target> targets;
  for (const int64_t wanted : hwy::SupportedAndGeneratedTargets()) {
#define SHOAL_SET_TARGET(target, space) \
  if (wanted == (target)) targets.back() = {hwy::TargetName(wanted), &space::RunOp, &space::Pack};
    targets.emplace_back();
    HWY_VISIT_TARGETS(SHOAL_SET_TARGET)
  }
  return targets;
}

}  // namespace shoal::cpu
#endif
