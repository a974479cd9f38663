// The kernels, each as the arguments that it takes. Most take their operator as it is.
//
// No launch depends on a batch or a layout: grids are fixed, and blocks take turns over however
// much work they find in device memory. That is what lets a graph be replayed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "kernels/cuda/mailbox.h"
#include "kernels/cuda/packing.h"
#include "kernels/expert_ops.h"
#include "kernels/programs/programs.h"

namespace shoal::cuda {

// Why a kernel has failed the queue.
enum class Fault : uint64_t { kNone, kExpertNotHeld, kAbandoned, kBadMessage };

inline constexpr size_t kCooperationBytes = 256;  // Of every kernel's shared memory.

struct NormRows {
  RmsNorm op;
  uint64_t* heartbeat;  // In host memory. There is a norm in every block of a model.
};

// Panels in shared memory start here, after the barriers that guard them.
inline constexpr int kPanelsOffset = 1024;
inline constexpr int kTokenFetchers = 64;

// A block's part of a product. Each sums an output from its first input to its last, in steps of
// 16, so all give the same bits.
struct TileShape {
  int teams;
  int bands;
  int tokens;
  int runs;  // In each stage.
  int most_stages;
  Codec codec = Codec::kPlain;

  // After the teams come the threads that fetch tokens, and a warp that fetches weights.
  constexpr int threads() const {
    return kTeamThreads * teams + (shifts_registers() ? kTeamThreads : kTokenFetchers + 32);
  }
  // Decoding beside so many sums takes registers from the fetchers, who must be a whole team.
  constexpr bool shifts_registers() const {
    return codec != Codec::kPlain && bands > teams * kTeamBands;
  }
  constexpr int weight_bytes() const {
    return RoundUp(runs * bands * TeamRunBytes(codec) / kTeamBands, 1024);
  }
  constexpr int stage_bytes() const { return weight_bytes() + runs * tokens * kRunBytes; }
};

// The first two leave room on a multiprocessor for the next kernel to fetch its weights.
enum class Tile { kNarrow, kFewTokens, kSquare, kWide };

// Decoding takes two teams to keep up with memory.
constexpr TileShape ShapeOf(Tile tile, Codec codec) {
  const int runs = codec == Codec::kBytes ? 2 : 4;
  const TileShape plain[] = {
      {1, 1, 8, 8, 4}, {1, 4, 8, 2, 5}, {1, 4, 64, 1, 6}, {2, 16, 128, 1, 4}};
  const TileShape coded[] = {{1, 4, 8, 2 * runs, 4, codec},
                             {2, 8, 8, runs, 5, codec},
                             {2, 8, 64, 2, 8, codec},
                             {2, 16, 128, 1, 8, codec}};
  return (codec == Codec::kPlain ? plain : coded)[static_cast<int>(tile)];
}

// What GroupByExpert leaves in its buffers' scratch: the groups, cut to the height of a tile.
struct WorkList {
  struct Item {
    int32_t expert;
    int32_t first;
    int32_t rows;
  };

  int32_t for_peers;  // These come first.
  int32_t size;
};

struct Product {
  MatrixShape shape;
  const std::byte* weights;
  // A dense product has a count of rows, and that of experts a list.
  const int32_t* count = nullptr;
  const WorkList* work = nullptr;
  bool serving_peers = false;
  size_t blob_bytes = 0;  // From one expert or head to the next.
  uint64_t* nanoseconds = nullptr;
  // Each head of a dense product has its own matrix, and reads and writes so many values further
  // on.
  int heads = 1;
  int in_step = 0;
  int out_step = 0;

  DeviceRows<std::byte> in;
  const int32_t* in_rows = nullptr;  // If set, row r is read from in_rows[r].
  const int32_t* out_rows = nullptr;
  DeviceRows<Bf16> rounded_out;  // One of these two is set.
  DeviceRows<float> out;
  const float* bias = nullptr;
  float scale = 1;
  bool accumulate = false;
  Activation activation;
  int stages = 0;
  int prefetched_bytes = 0;  // Of weights, by each block.
};

template <Tile kTile, Codec kCodec>
struct TiledProduct {
  static constexpr TileShape kShape = ShapeOf(kTile, kCodec);

  Product product;
};

// Page p of a sequence is in strand p % kStrands. Each strand has a softmax of its own, and they
// are merged in order, whether one block computes them all or many share them.
inline constexpr int kStrands = 32;
inline constexpr int kAttentionColumns = 2 * kRun;  // Of the output, in one task.
inline constexpr int kMostSplitTasks = 1024;

// Where blocks that share a task leave their strands.
struct alignas(16) StrandRow {
  float sums[kAttentionColumns];
  float largest;
  float total;
};

struct AttendRows {
  // A short window is one strand.
  constexpr int strands() const { return op.window > 0 && op.window <= 512 ? 1 : kStrands; }
  // A chunk with more rows for a KV head has tasks enough. One token's are never too many.
  constexpr int most_split_rows() const {
    return std::max(op.shape.query_heads / op.shape.kv_heads, 16);
  }
  constexpr int strand_rows() const { return std::min(most_split_rows(), int{kTeamRows}); }
  constexpr Chunk ChunkAt(int index) const { return op.chunks.address()[index]; }

  Attend op;
  // For each task that is split, which are fewer than the blocks.
  int32_t* tickets;
  StrandRow* shared;
  int stages;
};

struct AttendListedRows : AttendRows {  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-*)
  constexpr Chunk ChunkAt(int index) const { return list.TokenChunk(index); }

  AttendToList list;
};

constexpr int PageRunsBytes(int width) { return RunCount(width) * kPageTokens * kRunBytes; }
constexpr int TaskColumns(const AttentionShape& shape) {
  return shape.value_size() <= kRun ? kRun : kAttentionColumns;
}
// A page's keys, and the values for a task's columns, which a latent has among its keys.
constexpr int AttentionStageBytes(const AttentionShape& shape) {
  return shape.latent_size > 0
             ? PageRunsBytes(
                   std::max(shape.head_size, RoundUp(shape.latent_size, TaskColumns(shape))))
             : PageRunsBytes(shape.head_size) + PageRunsBytes(TaskColumns(shape));
}

struct ChooseSummaryRows {
  ChooseSummaries op;
  int32_t* tickets;  // One of these, and a row of those, for each block.
  float* scores;
};

inline constexpr int kDeltaColumns = kMaxDeltaHeadSize / 4;  // For each block.
inline constexpr int kDeltaTokens = 16;                      // In shared memory at once.

struct alignas(16) DeltaToken {
  float query[kMaxDeltaHeadSize];
  float key[kMaxDeltaHeadSize];
  float values[kDeltaColumns];
  float rate;
  float decay;
};

struct SampleRows {
  Sample op;
  float* scratch;  // A row for each block.
};

inline constexpr int kSampleBins = 256;

// PackDispatch in two parts.
struct NumberRecords {
  PackDispatch op;
};
struct FillRecords {
  PackDispatch op;
};

struct GroupRows {
  GroupByExpert op;
  int tile_tokens;
  Fault* fault;
};

// PackDispatch and GroupByExpert on a worker that is alone, where tokens need no records.
struct GroupChoices {
  Route route;
  bool routes;  // Whether it does that first, which saves a launch.
  GroupRows group;
};

// A step's many small copies from or to pinned memory, with a block for each. One launch takes less
// time than two copies.
struct CopyRanges {
  static constexpr int kMost = 16;
  struct Range {
    void* to;
    const void* from;
    size_t bytes;
  };

  Range ranges[kMost];
};

struct PostMessages {
  Exchange exchange;
};
struct CollectMessages {
  Exchange exchange;
};

#define SHOAL_PRODUCTS(codec)                                                              \
  TiledProduct<Tile::kNarrow, Codec::codec>, TiledProduct<Tile::kFewTokens, Codec::codec>, \
      TiledProduct<Tile::kSquare, Codec::codec>, TiledProduct<Tile::kWide, Codec::codec>
using Kernel = std::variant<Embed, NormRows, RotaryTable, RotateAndCache, RotateAndCacheLatents,
                            AttendRows, SampleRows, SHOAL_PRODUCTS(kPlain), SHOAL_PRODUCTS(kBytes),
                            SHOAL_PRODUCTS(kMxfp4), SHOAL_PRODUCTS(kNibbles), Route, CountChoices,
                            ChooseReplicas, NumberRecords, FillRecords, GroupRows, GroupChoices,
                            Combine, CopyRanges, PostMessages, CollectMessages, DeltaRule,
                            ChooseSummaryRows, AttendListedRows, SHOAL_ROW_PROGRAMS>;
#undef SHOAL_PRODUCTS

// The most threads in a block of each.
template <typename K>
inline constexpr int kThreadsOf = 256;
template <typename K>
  requires requires { K::kShape; }
inline constexpr int kThreadsOf<K> = K::kShape.threads();
template <RowProgram K>
inline constexpr int kThreadsOf<K> = K::kWide ? 512 : 256;
template <>
inline constexpr int kThreadsOf<AttendRows> = kTeamThreads;
template <>
inline constexpr int kThreadsOf<AttendListedRows> = kTeamThreads;
template <>
inline constexpr int kThreadsOf<ChooseSummaryRows> = kTeamThreads;
template <>
inline constexpr int kThreadsOf<DeltaRule> = kMaxDeltaHeadSize;
template <>
inline constexpr int kThreadsOf<SampleRows> = 1024;
template <>
inline constexpr int kThreadsOf<NumberRecords> = 1024;
template <>
inline constexpr int kThreadsOf<GroupRows> = 1024;
template <>
inline constexpr int kThreadsOf<GroupChoices> = 1024;

struct Launch {
  Kernel kernel;
  int blocks = 1;
  int threads = 0;
  size_t shared_bytes = 0;   // With kCooperationBytes.
  bool starts_early = true;  // If the kernel before it allows that.
};

template <typename K>
Launch LaunchOf(const K& kernel, int blocks, size_t shared_bytes = 0, int threads = kThreadsOf<K>) {
  return {kernel, blocks, threads, kCooperationBytes + shared_bytes};
}

}  // namespace shoal::cuda
