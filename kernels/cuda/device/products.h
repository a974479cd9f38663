// Matrix products on the tensor cores: dense ones, and those of experts on their grouped tokens.
// The weights are the tall operand, so that as few as 8 tokens fill the other.
//
// A block's threads have three jobs, which meet only at a ring of stages in shared memory: to fetch
// weights, to fetch tokens, and to multiply. So fetching runs ahead, into the block's next tile and
// while the kernel before this one is still making the tokens.
#pragma once

#include "kernels/cuda/device/decoding.h"
#include "kernels/cuda/device/product_output.h"

namespace shoal::cuda {

template <Tile kTile, Codec kCodec>
class ProductBlock {
 public:
  explicit SHOAL_DEVICE ProductBlock(const Product& product)
      : product_(product), runs_(RunCount(product.shape.inputs)) {}

  SHOAL_DEVICE void Run() const {
    if (ThreadIndex() < product_.stages) {
      InitBarrier(Filled(ThreadIndex()), kRangeArrivals + kTokenFetchers);
      InitBarrier(Emptied(ThreadIndex()), kMultipliers / kWarpSize);
    }
    SyncBlock();
    // The second product of experts starts only after this, so it too may read their list.
    const bool lists = product_.work != nullptr && product_.shape.gated;
    if (lists) AwaitEarlierKernels();
    AllowNextKernel();

    // Taking it from one lane tells the compiler that a warp does not diverge here.
    const int first_thread = FromLane(ThreadIndex(), 0);
    if (first_thread < kMultipliers) {
      if constexpr (kShape.shifts_registers()) TakeRegisters();
      return Multiply(first_thread / kTeamThreads);
    }
    if constexpr (kShape.shifts_registers()) GiveRegisters();
    if (first_thread < kMultipliers + kTokenFetchers) {
      const uint64_t start = Nanoseconds();
      const bool worked = FetchTokens(ThreadIndex() - kMultipliers);
      // Experts' time runs from the start of one product to the end of the other, in the block
      // that has most tiles.
      if (worked && product_.work != nullptr && BlockIndex() == 0 &&
          ThreadIndex() == kMultipliers) {
        AtomicAdd(product_.nanoseconds, lists ? -start : Nanoseconds());
      }
    } else if (first_thread == kMultipliers + kTokenFetchers) {
      FetchWeights();
    }
  }

 private:
  static constexpr TileShape kShape = TiledProduct<kTile, kCodec>::kShape;
  static constexpr int kMultipliers = kShape.teams * kTeamThreads;
  static constexpr int kBands = kShape.bands;
  static constexpr int kTokens = kShape.tokens;
  static constexpr int kRuns = kShape.runs;
  static constexpr int kStageBytes = kShape.stage_bytes();
  static constexpr int kWeightBytes = kShape.weight_bytes();
  static constexpr bool kPlain = kCodec == Codec::kPlain;
  // A strip is the bands whose runs lie end to end in memory.
  static constexpr int kStripBands = kPlain ? 1 : kTeamBands;
  static constexpr int kStripRunBytes = TeamRunBytes(kCodec) * kStripBands / kTeamBands;
  static constexpr int kPasses = CeilDiv(kBands / kShape.teams, kTeamBands);  // By each team.

  static SHOAL_DEVICE Barrier* Filled(int stage) { return Shared<Barrier>() + 2 * stage; }
  static SHOAL_DEVICE Barrier* Emptied(int stage) { return Filled(stage) + 1; }
  // Weights as [run][band][16][64] or as [strip][run], and then tokens as [run][token][64].
  static SHOAL_DEVICE std::byte* Stage(int stage) { return Panels() + stage * kStageBytes; }
  static SHOAL_DEVICE int WeightsAt(int strip, int run) {
    return (kPlain ? run * kBands + strip : strip * kRuns + run) * kStripRunBytes;
  }

  // A block's way through its tiles.
  struct Walk {
    int tile;
    int first_item;
    int items;
    WorkList::Item item;
    int first_band;
  };

  SHOAL_DEVICE Walk Start() const {
    const WorkList* const work = product_.work;
    if (work == nullptr)
      return {BlockIndex(), 0, CeilDiv(*product_.count, int{kTokens}) * product_.heads};
    const WorkList list = *work;
    if (product_.serving_peers) return {BlockIndex(), 0, list.for_peers};
    return {BlockIndex(), list.for_peers, list.size - list.for_peers};
  }

  // Sets the item and the band, unless the tiles are at an end.
  SHOAL_DEVICE bool Locate(Walk& walk) const {
    // Blocks that run together cover a few items, so both operands come from memory only once.
    constexpr int kTogether = 8;
    const int columns = CeilDiv(BandCount(product_.shape), int{kBands});
    if (walk.tile >= walk.items * columns) return false;
    const int before = walk.tile / (kTogether * columns) * kTogether;
    const int together = std::min(walk.items - before, int{kTogether});
    const int index = before + (walk.tile - before * columns) % together;
    walk.first_band = (walk.tile - before * columns) / together * kBands;
    if (product_.work != nullptr) {
      walk.item =
          reinterpret_cast<const WorkList::Item*>(product_.work + 1)[walk.first_item + index];
    } else {
      const int row = index / product_.heads * kTokens;
      walk.item = {index % product_.heads, row, std::min(*product_.count - row, int{kTokens})};
    }
    return true;
  }

  // Calls visit(item, first band) for this block's tiles, until it returns false.
  template <typename Visit>
  SHOAL_DEVICE void ForEachTile(Visit visit) const {
    SHOAL_ROLLED
    for (Walk walk = Start(); Locate(walk) && visit(walk.item, walk.first_band);)
      walk.tile += GridBlocks();
  }

  SHOAL_DEVICE void FetchWeights() const {
    const int strip_bytes = runs_ * kStripRunBytes;
    const auto weights_of = [&](const WorkList::Item& item, int first_band) {
      return product_.weights + item.expert * product_.blob_bytes +
             static_cast<size_t>(first_band / kStripBands) * strip_bytes;
    };
    const auto strips_from = [&](int first_band) {
      return CeilDiv(std::min(BandCount(product_.shape) - first_band, int{kBands}),
                     int{kStripBands});
    };

    // Until the tokens come the ring stays full, so what does not fit in it waits in L2.
    const auto prefetch = [&] {
      int left = product_.prefetched_bytes;
      ForEachTile([&](const WorkList::Item& item, int first_band) {
        const int bytes = strips_from(first_band) * strip_bytes;
        for (int at = Lane() * kStripRunBytes; at < std::min(bytes, left);
             at += kWarpSize * kStripRunBytes) {
          PrefetchRange(weights_of(item, first_band) + at, kStripRunBytes);
        }
        return (left -= bytes) > 0;
      });
    };

    RingPlace place;
    bool prefetched = product_.prefetched_bytes == 0;
    ForEachTile([&](const WorkList::Item& item, int first_band) {
      const std::byte* from = weights_of(item, first_band);
      const int strips = strips_from(first_band);
      SHOAL_ROLLED
      for (int run = 0; run < runs_; run += kRuns, place.Advance(product_.stages)) {
        if (!prefetched && place.parity == 1) prefetch();
        prefetched |= place.parity == 1;
        AwaitPhase(Emptied(place.stage), place.parity ^ 1);
        const int runs = std::min(runs_ - run, int{kRuns});
        constexpr bool kRunByRun = kPlain && kBands > 1;
        for (int part = 0; part < (kRunByRun ? runs : 1); ++part) {
          SHOAL_ROLLED
          for (int strip = 0; strip < strips; ++strip) {
            CopyRangeAsync(Stage(place.stage) + WeightsAt(strip, part),
                           from + strip * strip_bytes + part * kStripRunBytes,
                           (kRunByRun ? 1 : runs) * kStripRunBytes, Filled(place.stage));
          }
        }
        ArriveAfterRanges(Filled(place.stage), strips * runs * kStripRunBytes);
        from += kRuns * kStripRunBytes;
      }
      return true;
    });
    AwaitCopies();
  }

  // What lies past the last band or token is left as it is, since it reaches no sum that is stored.
  // Returns whether the block has any tile.
  SHOAL_DEVICE bool FetchTokens(int thread) const {
    constexpr int kAtOnce = kTokenFetchers / 8;
    constexpr uint32_t kNoToken = ~0U;
    const int own_token = thread / 8;
    const int own_column = thread % 8 * 8;
    const int own_offset =
        kWeightBytes + PanelIndex(kTokens, own_token, own_column) * int{sizeof(Bf16)};
    const DeviceRows<std::byte>& in = product_.in;
    const bool whole =
        HasWholeRuns(in.row(0), in.width | 2 * product_.in_step, product_.shape.inputs);

    RingPlace place;
    bool worked = false;
    ForEachTile([&](const WorkList::Item& item, int /*first_band*/) {
      const auto row_of = [&](int token) -> uint32_t {
        return product_.in_rows != nullptr ? product_.in_rows[item.first + token]
                                           : item.first + token;
      };
      const int head_start = item.expert * product_.in_step;
      uint32_t starts[kTokens / kAtOnce];  // Of the tokens' rows, in octets.
      SHOAL_UNROLL
      for (int at = 0; at < kTokens / kAtOnce; ++at) {
        const int token = at * kAtOnce + own_token;
        starts[at] = token < item.rows ? row_of(token) * (in.width / sizeof(Octet)) : kNoToken;
      }
      AwaitEarlierKernels();
      SHOAL_ROLLED
      for (int first_run = 0; first_run < runs_;
           first_run += kRuns, place.Advance(product_.stages)) {
        AwaitPhase(Emptied(place.stage), place.parity ^ 1);
        std::byte* to = Stage(place.stage) + own_offset;
        SHOAL_ROLLED
        for (int run = first_run; run < std::min(first_run + kRuns, runs_);
             ++run, to += kTokens * kRunBytes) {
          const int column = run * kRun + own_column;
          if (whole) {
            const Octet* const from =
                reinterpret_cast<const Octet*>(in.row(0)) + (head_start + column) / 8;
            SHOAL_UNROLL
            for (int at = 0; at < kTokens / kAtOnce; ++at) {
              if (starts[at] != kNoToken)
                CopyAsync(to + at * kAtOnce * kRunBytes, from + starts[at]);
            }
            continue;
          }
          SHOAL_ROLLED
          for (int token = own_token; token < item.rows; token += kAtOnce) {
            CopyRaggedOctetAsync(to + (token - own_token) * kRunBytes,
                                 reinterpret_cast<const Bf16*>(in.row(row_of(token))) + head_start,
                                 column, product_.shape.inputs);
          }
        }
        ArriveAfterCopies(Filled(place.stage));
      }
      return worked = true;
    });
    AwaitCopies();
    return worked;
  }

  SHOAL_DEVICE void Multiply(int team) const {
    const int team_band = team * kPasses * kTeamBands;
    RingPlace place;
    SHOAL_ROLLED
    for (Walk walk = Start(); Locate(walk); walk.tile += GridBlocks()) {
      AwaitEarlierKernels();
      float sums[kPasses * kTokens / 2] = {};
      const Parked parked(walk);
      SumFewest<std::min(int{kTokens}, 32)>(FromLane(walk.item.rows, 0), team_band, sums, place);
      if (kPasses > 1) walk = parked.Get();
      // A tile of one band leaves three of the four warps with sums of whatever follows it.
      const int own_band = team_band + Warp() % kTeamBands;
      if (kBands == 1 && FromLane(own_band, 0) > 0) continue;
      ProductOutput<kPasses, kTokens, kCodec>(product_, walk.item, walk.first_band + own_band, sums)
          .Store();
    }
    if (BlockIndex() == 0) AwaitEarlierKernels();
  }

  // With the fewest columns that hold the rows.
  template <int kColumns>
  SHOAL_DEVICE void SumFewest(int rows, int team_band, float* sums, RingPlace& place) const {
    if constexpr (kColumns < kTokens) {
      if (rows > kColumns) return SumFewest<kColumns + 32>(rows, team_band, sums, place);
    }
    const auto release = [&](int stage) {
      if (Lane() == 0) Arrive(Emptied(stage));
    };
    const auto await_all = [&] {
      SHOAL_UNROLL
      for (int pass = 0; pass < kPasses; ++pass)
        AwaitProducts(sums + pass * kTokens / 2, kColumns / 2);
    };
    SHOAL_ROLLED
    for (int first_run = 0; first_run < runs_; first_run += kRuns, place.Advance(product_.stages)) {
      const std::byte* const stage = Stage(place.stage);
      AwaitPhase(Filled(place.stage), place.parity);
      FenceCopies();
      SHOAL_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (run > 0 && first_run + run >= runs_) break;
        AddRun<kColumns>(stage + WeightsAt(team_band / kStripBands, run),
                         stage + kWeightBytes + run * kTokens * kRunBytes, sums);
        if (!kPlain || run > 0) continue;
        AwaitEarlierProducts();
        if (first_run > 0) release(place.Before(product_.stages));
      }
      if (kPlain) continue;
      // The compiler lets products overlap with decoding only within a turn of the loop.
      await_all();
      release(place.stage);
    }
    if (!kPlain) return;
    await_all();
    release(place.Before(product_.stages));
  }

  template <int kColumns>
  SHOAL_DEVICE void AddRun(const std::byte* weights, const std::byte* tokens, float* sums) const {
    constexpr int kPassBytes = kPlain ? TeamRunBytes(kCodec) : kRuns * kStripRunBytes;
    if constexpr (kPlain) {
      BeginProducts();
      SHOAL_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        MultiplyRuns(sums + pass * kTokens / 2, kColumns, weights + pass * kPassBytes, tokens,
                     /*add=*/true);
      }
      EndProducts();
    } else {
      SHOAL_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        const OwnCodes<kCodec> codes(weights + pass * kPassBytes, ThreadIndex() % kTeamThreads);
        uint32_t pairs[kRunPairs];
        codes.Decode(product_.shape.format, pairs);
        MakeNow(pairs, kRunPairs);
        BeginProducts();
        MultiplyPairs(sums + pass * kTokens / 2, kColumns, pairs, tokens);
        EndProducts();
        AwaitEarlierProducts();  // Which frees the registers of their operands.
      }
    }
  }

  const Product& product_;
  const int runs_;
};

template <Tile kTile, Codec kCodec>
SHOAL_DEVICE void Run(const TiledProduct<kTile, kCodec>& kernel) {
  ProductBlock<kTile, kCodec>(kernel.product).Run();
}

}  // namespace shoal::cuda
