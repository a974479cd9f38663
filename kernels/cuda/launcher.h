#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/queue.h"

namespace shoal::cuda {

// About how many rows a product has.
enum class Crowd { kFew, kSome, kMany };
inline constexpr int kCrowds = 3;

// All that launches depend on, besides their operators.
struct Tiling {
  Crowd dense = Crowd::kFew;
  Crowd experts = Crowd::kFew;

  static Tiling For(int rows, int rows_per_expert);
  auto operator<=>(const Tiling&) const = default;
};

// Turns operators into launches.
class Launcher {
 public:
  explicit Launcher(Queue& queue) : queue_(queue), gpu_(queue.gpu().facts()) {}

  void Enqueue(const Op& op);

  Tiling tiling;

 private:
  void Launch(const Embed& op);
  void Launch(const RmsNorm& op);
  void Launch(const MatMul& op);
  void Launch(const GatedMatMul& op);
  void Launch(const HeadMatMul& op);
  void Launch(const RotaryTable& op);
  void Launch(const RotateAndCache& op);
  void Launch(const RotateAndCacheLatents& op);
  void Launch(const Attend& op);
  void Launch(const Sample& op);
  void Launch(const Route& op);
  void Launch(const CountChoices& op);
  void Launch(const ChooseReplicas& op);
  void Launch(const PackDispatch& op);
  void Launch(const GroupByExpert& op);
  void Launch(const RunExperts& op);
  void Launch(const RouteAndRunAlone& op);
  void Launch(const Combine& op);
  void Launch(const DeltaRule& op);
  void Launch(const ChooseSummaries& op);
  void Launch(const AttendToList& op);
  void Launch(const RowProgram auto& op) { queue_.Enqueue(LaunchOf(op, RowBlocks())); }

  template <typename Kernel>
  void LaunchAttention(Kernel kernel, size_t most_chunks);
  void LaunchDense(Product product);
  void LaunchExperts(const RunExperts& op, DeviceRows<std::byte> in, const int32_t* out_rows);
  void LaunchProduct(Product product, Tile tile);
  GroupRows GroupingOf(const GroupByExpert& op) const;
  Tile ExpertTile() const;
  int RowBlocks() const;
  void Grow(DeviceBytes& scratch, size_t bytes);

  Queue& queue_;
  const GpuFacts& gpu_;
  DeviceBytes sampling_scratch_;
  DeviceBytes attention_scratch_;
  DeviceBytes choice_scratch_;
};

}  // namespace shoal::cuda
