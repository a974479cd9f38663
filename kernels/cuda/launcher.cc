#include "kernels/cuda/launcher.h"

#include <algorithm>
#include <utility>

namespace shoal::cuda {

namespace {

// What fits in L2 beside the weights that are still being read.
constexpr int kPrefetchedBytes = 24 << 20;
constexpr size_t kTicketBytes = kMostSplitTasks * sizeof(int32_t);
constexpr size_t kPanelsGap = kPanelsOffset - kCooperationBytes;

size_t GroupingBytes(const GroupByExpert& op) {
  return (2 * op.buffers.groups.size() + kMostSeats) * sizeof(int32_t);
}

size_t RoutingBytes(const Route& op) {
  return kThreadsOf<Route> / 32 * op.logits.width * sizeof(float);
}

// Calls visit(std::integral_constant) for the value, which is one of the first four of its type.
template <typename Enum, typename Visit>
void WithConstant(Enum value, Visit visit) {
  CHECK_LT(static_cast<int>(value), 4);
  [&]<int... kValues>(std::integer_sequence<int, kValues...> /*all*/) {
    ((value == Enum{kValues} ? visit(std::integral_constant<Enum, Enum{kValues}>()) : void()), ...);
  }(std::make_integer_sequence<int, 4>());
}

}  // namespace

Tiling Tiling::For(int rows, int rows_per_expert) {
  const auto crowd = [](int count, int few, int some) {
    return count <= few ? Crowd::kFew : count <= some ? Crowd::kSome : Crowd::kMany;
  };
  // The widest tiles are so few in a dense product that they need many rows to fill the GPU.
  return {crowd(rows, 8, 512), crowd(rows_per_expert, 4, 24)};
}

void Launcher::Enqueue(const Op& op) {
  std::visit([this](const auto& kind) { Launch(kind); }, op);
}

// A step of a few tokens should not have to start many blocks that find nothing to do.
int Launcher::RowBlocks() const {
  return tiling.dense == Crowd::kFew ? std::min(gpu_.processors, 16) : 4 * gpu_.processors;
}

void Launcher::Launch(const Embed& op) { queue_.Enqueue(LaunchOf(op, RowBlocks())); }
void Launcher::Launch(const RotaryTable& op) {
  queue_.Enqueue(LaunchOf(op, RowBlocks(), 0, /*threads=*/64));
}
void Launcher::Launch(const RotateAndCache& op) { queue_.Enqueue(LaunchOf(op, RowBlocks())); }
void Launcher::Launch(const RotateAndCacheLatents& op) {
  queue_.Enqueue(LaunchOf(op, RowBlocks()));
}
void Launcher::Launch(const Route& op) {
  queue_.Enqueue(LaunchOf(op, RowBlocks(), RoutingBytes(op)));
}
void Launcher::Launch(const Combine& op) { queue_.Enqueue(LaunchOf(op, RowBlocks())); }
void Launcher::Launch(const CountChoices& op) { queue_.Enqueue(LaunchOf(op, 1)); }

// Graphs may hold the address of a smaller one, so that stays.
void Launcher::Grow(DeviceBytes& scratch, size_t bytes) {
  if (scratch.size() >= bytes) return;
  const absl::StatusOr<DeviceBytes> larger = queue_.addresses().Reserve(bytes);
  queue_.Fail(larger.ok() ? queue_.addresses().Back(*larger) : larger.status());
  if (!queue_.failed()) scratch = *larger;
}

void Launcher::Launch(const DeltaRule& op) {
  queue_.Enqueue(LaunchOf(op, 4 * gpu_.processors, kDeltaTokens * sizeof(DeltaToken)));
}

void Launcher::Launch(const ChooseSummaries& op) {
  const int blocks = (tiling.dense == Crowd::kMany ? 2 : 1) * gpu_.processors;
  Grow(choice_scratch_, kTicketBytes + sizeof(float) * 2 * gpu_.processors * op.most_summaries);
  int32_t* const tickets = choice_scratch_.As<int32_t>().address();
  queue_.Enqueue(
      LaunchOf(ChooseSummaryRows{op, tickets, reinterpret_cast<float*>(tickets + kMostSplitTasks)},
               blocks, kPanelsGap + 2 * PageRunsBytes(kMaxIndexSize)));
}

void Launcher::Launch(const Attend& op) { LaunchAttention(AttendRows{op}, op.chunks.size()); }
void Launcher::Launch(const AttendToList& op) {
  LaunchAttention(AttendListedRows{{op.AsAttend()}, op}, op.keys.positions.size());
}

template <typename Kernel>
void Launcher::LaunchAttention(Kernel kernel, size_t most_chunks) {
  const AttentionShape& shape = kernel.op.shape;
  const int queries = PageRunsBytes(shape.head_size);
  const int stage = AttentionStageBytes(shape);
  const auto stages_with = [&](int sharers) {
    return ((gpu_.shared_bytes + 1024) / sharers - 1024 - kPanelsOffset - queries) / stage;
  };
  // Two blocks to a multiprocessor: one multiplies while the other takes its softmax.
  const int sharers = stages_with(2) > 0 ? 2 : 1;
  kernel.stages = std::clamp(stages_with(sharers), 1, 4);

  const size_t tasks_of_chunk = shape.kv_heads * CeilDiv(kernel.most_split_rows(), kTeamRows) *
                                CeilDiv(shape.value_size(), kAttentionColumns);
  const size_t split_tasks =
      std::min<size_t>(sharers * gpu_.processors, most_chunks * tasks_of_chunk);
  Grow(attention_scratch_,
       kTicketBytes + split_tasks * kStrands * kernel.strand_rows() * sizeof(StrandRow));
  kernel.tickets = attention_scratch_.As<int32_t>().address();
  kernel.shared = reinterpret_cast<StrandRow*>(kernel.tickets + kMostSplitTasks);
  queue_.Enqueue(LaunchOf(kernel, (tiling.dense == Crowd::kFew ? 1 : sharers) * gpu_.processors,
                          kPanelsGap + queries + kernel.stages * stage));
}

void Launcher::Launch(const RmsNorm& op) {
  queue_.Enqueue(LaunchOf(NormRows{op, &queue_.on_host().heartbeat}, RowBlocks()));
}

void Launcher::Launch(const MatMul& op) {
  LaunchDense({.shape = op.weights.shape,
               .weights = op.weights.packed.address(),
               .count = op.count.address(),
               .in = op.in.bytes(),
               .out = op.out,
               .bias = op.bias.empty() ? nullptr : op.bias.address(),
               .scale = op.scale,
               .accumulate = op.accumulate});
}

void Launcher::Launch(const GatedMatMul& op) {
  LaunchDense({.shape = op.gate_up.shape,
               .weights = op.gate_up.packed.address(),
               .count = op.count.address(),
               .in = op.in.bytes(),
               .rounded_out = op.out,
               .activation = op.activation});
}

void Launcher::Launch(const HeadMatMul& op) {
  LaunchDense({.shape = op.weights.shape,
               .weights = op.weights.packed.address(),
               .count = op.count.address(),
               .blob_bytes = PackedBytes(op.weights.shape),
               .heads = op.heads,
               .in_step = op.in.width / op.heads,
               .out_step = op.out.width / op.heads,
               .in = op.in.bytes(),
               .rounded_out = op.out});
}

// The largest tile of which there are enough for every multiprocessor.
void Launcher::LaunchDense(Product product) {
  const auto tiles = [&](Tile tile) {
    return product.heads *
           CeilDiv(BandCount(product.shape), ShapeOf(tile, CodecOf(product.shape.format)).bands);
  };
  if (tiling.dense == Crowd::kFew) {
    const Tile tile = tiles(Tile::kNarrow) <= gpu_.processors ? Tile::kNarrow : Tile::kFewTokens;
    product.prefetched_bytes = kPrefetchedBytes / std::min(tiles(tile), gpu_.processors);
    return LaunchProduct(product, tile);
  }
  const bool wide = tiles(Tile::kWide) > (tiling.dense == Crowd::kMany ? 1 : gpu_.processors);
  LaunchProduct(product, wide ? Tile::kWide : Tile::kSquare);
}

Tile Launcher::ExpertTile() const {
  constexpr Tile kByCrowd[kCrowds] = {Tile::kFewTokens, Tile::kSquare, Tile::kWide};
  return kByCrowd[static_cast<int>(tiling.experts)];
}

void Launcher::Launch(const RunExperts& op) {
  LaunchExperts(op, op.buffers.inbox, op.buffers.grouped_result_rows.address());
}

void Launcher::Launch(const RouteAndRunAlone& op) {
  const bool few = tiling.dense == Crowd::kFew;
  const bool many = tiling.dense == Crowd::kMany;
  if (!few) Launch(op.route);
  queue_.Enqueue(LaunchOf(GroupChoices{op.route, few, GroupingOf(op.group)},
                          many ? std::min(gpu_.processors, 32) : 1,
                          GroupingBytes(op.group) + (few ? RoutingBytes(op.route) : 0),
                          many ? kThreadsOf<GroupChoices> : kThreadsOf<Route>));
  LaunchExperts(op.run, op.pack.in.bytes(), nullptr);
}

void Launcher::LaunchExperts(const RunExperts& op, DeviceRows<std::byte> in,
                             const int32_t* out_rows) {
  const ExchangeBuffers& buffers = op.buffers;
  Product product{.shape = op.slots.gate_up(),
                  .weights = op.slots.blobs.address(),
                  .work = buffers.scratch.As<WorkList>().address(),
                  .serving_peers = op.serving_peers,
                  .blob_bytes = op.slots.blob_bytes,
                  .nanoseconds = op.nanoseconds.address(),
                  .in = in,
                  .in_rows = buffers.grouped_inbox_rows.address(),
                  .rounded_out = buffers.grouped_activations,
                  .activation = op.slots.activation};
  if (op.slots.biased)
    product.bias = reinterpret_cast<const float*>(product.weights + op.slots.bias_offset);
  LaunchProduct(product, ExpertTile());

  if (op.slots.biased) product.bias += 2 * op.slots.intermediate_size;
  product.shape = op.slots.down();
  product.weights += op.slots.down_offset;
  product.in = buffers.grouped_activations.bytes();
  product.in_rows = nullptr;
  product.out_rows = out_rows;
  product.rounded_out = buffers.results;
  LaunchProduct(product, ExpertTile());
}

void Launcher::LaunchProduct(Product product, Tile tile) {
  const TileShape shape = ShapeOf(tile, CodecOf(product.shape.format));
  product.stages =
      std::min(shape.most_stages, (gpu_.shared_bytes - kPanelsOffset) / shape.stage_bytes());
  WithConstant(tile, [&](auto of_tile) {
    WithConstant(shape.codec, [&](auto codec) {
      queue_.Enqueue(LaunchOf(TiledProduct<of_tile(), codec()>{product}, gpu_.processors,
                              kPanelsGap + product.stages * shape.stage_bytes()));
    });
  });
}

void Launcher::Launch(const Sample& op) {
  const int size = op.logits.width;
  const int blocks = std::min(gpu_.processors, static_cast<int>(op.specs.size()));
  Grow(sampling_scratch_, sizeof(float) * size * blocks);
  const int threads = std::clamp(RoundUp(size / 32, 32), 64, kThreadsOf<SampleRows>);
  queue_.Enqueue(LaunchOf(SampleRows{op, sampling_scratch_.As<float>().address()}, blocks,
                          kSampleBins * sizeof(uint64_t), threads));
}

void Launcher::Launch(const ChooseReplicas& op) {
  queue_.Enqueue(
      LaunchOf(op, 1, op.counts.width * sizeof(SharedExpert) + kMostSeats * sizeof(float)));
}

void Launcher::Launch(const PackDispatch& op) {
  const int threads = tiling.dense == Crowd::kFew ? 64 : kThreadsOf<NumberRecords>;
  queue_.Enqueue(LaunchOf(NumberRecords{op}, 1, kMostSeats * sizeof(uint64_t), threads));
  queue_.Enqueue(LaunchOf(FillRecords{op}, RowBlocks()));
}

GroupRows Launcher::GroupingOf(const GroupByExpert& op) const {
  return {op, ShapeOf(ExpertTile(), Codec::kPlain).tokens, &queue_.on_device()->fault};
}

void Launcher::Launch(const GroupByExpert& op) {
  const int threads = tiling.experts == Crowd::kFew ? 128 : kThreadsOf<GroupRows>;
  queue_.Enqueue(LaunchOf(GroupingOf(op), 1, GroupingBytes(op), threads));
}

}  // namespace shoal::cuda
