// Sorts a round's rows by expert, and lists the products' work. Atomics leave a group's rows in no
// fixed order, which is safe because no row's result depends on where it is.
#pragma once

#include "kernels/cuda/device/routing.h"

namespace shoal::cuda {

// Counts in shared memory.
struct GroupCounts {
  int32_t* rows;  // By expert.
  // By expert, those among them that come from peers, or that earlier blocks will place.
  int32_t* foreign_rows;
  int32_t* owed;  // By seat.

  // SyncBlock() must follow.
  static SHOAL_DEVICE GroupCounts Cleared(int experts, int seats) {
    int32_t* const first = Shared<int32_t>();
    Clear(first, 2 * experts + seats);
    return {first, first + experts, first + 2 * experts};
  }
};

SHOAL_DEVICE void FailAsNotHeld(const GroupRows& kernel) {
  if (*kernel.fault == Fault::kNone) *kernel.fault = Fault::kExpertNotHeld;
}

// Turns the count of each expert that is `wanted` into its group's start, the same in every block.
// The first block lists their work. `totals` are of rows and of items, so far.
template <typename Wanted>
SHOAL_DEVICE void ListGroups(const GroupRows& kernel, const GroupCounts& counts, uint64_t& totals,
                             Wanted wanted) {
  const ExchangeBuffers& buffers = kernel.op.buffers;
  const int height = kernel.tile_tokens;
  auto* const items =
      reinterpret_cast<WorkList::Item*>(reinterpret_cast<WorkList*>(buffers.scratch.address()) + 1);
  ForEachTogether(static_cast<int>(buffers.groups.size()), [&](int expert, bool live) {
    const int rows = live && wanted(expert) ? counts.rows[expert] : 0;
    const bool held = rows > 0 && kernel.op.held.address()[expert] != 0;
    const uint64_t before = BlockScan(PairOf(rows, held ? CeilDiv(rows, height) : 0), totals);
    if (rows == 0) return;
    counts.rows[expert] = HighOf(before);
    if (BlockIndex() > 0) return;
    AtomicAdd(kernel.op.tally.address() + expert, rows);
    if (!held) return FailAsNotHeld(kernel);
    WorkList::Item* item = items + LowOf(before);
    for (int done = 0; done < rows; done += height)
      *item++ = {expert, HighOf(before) + done, std::min(height, rows - done)};
  });
  SyncBlock();
}

SHOAL_DEVICE void EndList(const GroupRows& kernel, const WorkList& list) {
  if (ThreadIndex() + BlockIndex() == 0)
    *reinterpret_cast<WorkList*>(kernel.op.buffers.scratch.address()) = list;
}

// A token's row stands in for its record, and results stay in the order of the groups. Each block
// counts all choices, and places its own share of them.
SHOAL_DEVICE void Run(const GroupChoices& kernel) {
  const ExchangeBuffers& buffers = kernel.group.op.buffers;
  const int count = *kernel.route.count.address();
  const int experts = static_cast<int>(buffers.groups.size());
  const GroupCounts counts = GroupCounts::Cleared(experts, 0);
  for (int expert = ThreadIndex(); expert < experts; expert += BlockThreads())
    Prefetch(kernel.group.op.held.address() + expert);
  TakeTurn();
  if (kernel.routes) RouteRows(kernel.route, count, Shared<float>() + 2 * experts);
  SyncBlock();
  const auto for_each_choice = [&](int first, int end, auto visit) {
    ForEachLoaded(
        first + ThreadIndex(), end, BlockThreads(),
        [&](int choice) { return kernel.route.experts.row(0)[choice]; }, visit);
  };
  const int choices = count * buffers.top_k;
  const int share = CeilDiv(choices, GridBlocks());
  const int first = std::min(share * BlockIndex(), choices);
  for_each_choice(0, first, [&](int, int expert) { AtomicAdd(counts.foreign_rows + expert, 1); });
  for_each_choice(first, choices, [&](int, int expert) { AtomicAdd(counts.rows + expert, 1); });
  SyncBlock();
  for (int expert = ThreadIndex(); expert < experts; expert += BlockThreads())
    counts.rows[expert] += counts.foreign_rows[expert];
  uint64_t totals = 0;
  ListGroups(kernel.group, counts, totals, [](int) { return true; });
  EndList(kernel.group, {0, LowOf(totals)});
  for_each_choice(first, std::min(first + share, choices), [&](int choice, int expert) {
    const int index = counts.foreign_rows[expert] + AtomicAdd(counts.rows + expert, 1);
    buffers.grouped_inbox_rows.address()[index] = choice / buffers.top_k;
    buffers.own_result_rows.address()[choice] = index;
  });
}

class Grouping {
 public:
  explicit SHOAL_DEVICE Grouping(const GroupRows& kernel)
      : kernel_(kernel),
        buffers_(kernel.op.buffers),
        seating_(*buffers_.seating.address()),
        experts_(static_cast<int>(buffers_.groups.size())),
        counts_(GroupCounts::Cleared(experts_, seating_.members)) {
    TakeTurn();
    for (int seat = 0; seat < seating_.members; ++seat) {
      const Extent part = buffers_.received.address()[seat];
      if (part.rows > 0) inbox_end_ = std::max(inbox_end_, part.first + part.rows);
    }
  }

  SHOAL_DEVICE void Run() const {
    SyncBlock();
    Count();
    SyncBlock();
    uint64_t totals = 0;
    ListGroups(kernel_, counts_, totals,
               [&](int expert) { return counts_.foreign_rows[expert] > 0; });
    const int for_peers = LowOf(totals);
    ListGroups(kernel_, counts_, totals,
               [&](int expert) { return counts_.foreign_rows[expert] == 0; });
    EndList(kernel_, {for_peers, LowOf(totals)});
    LayOutReplies();
    Place();
  }

 private:
  // Or -1 for a row that nobody has filled.
  SHOAL_DEVICE int SenderOf(int row) const {
    for (int seat = 0; seat < seating_.members; ++seat) {
      const Extent part = buffers_.received.address()[seat];
      if (row >= part.first && row < part.first + part.rows) return seat;
    }
    return -1;
  }

  // Calls visit(expert) for those that the record asks for, and fails the queue for a wild one.
  template <typename Visit>
  SHOAL_DEVICE void ForEachExpertOf(int row, Visit visit) const {
    const auto* experts = reinterpret_cast<const int16_t*>(buffers_.inbox.row(row) +
                                                           buffers_.results.width * sizeof(Bf16));
    for (int k = 0; k < buffers_.top_k; ++k) {
      const int expert = experts[k];
      if (expert >= 0 && expert < experts_) {
        visit(expert);
      } else if (expert != kElsewhere) {
        FailAsNotHeld(kernel_);
      }
    }
  }

  SHOAL_DEVICE void Count() const {
    for (int row = ThreadIndex(); row < inbox_end_; row += BlockThreads()) {
      const int seat = SenderOf(row);
      if (seat < 0) continue;
      ForEachExpertOf(row, [&](int expert) {
        AtomicAdd(counts_.rows + expert, 1);
        if (seat == seating_.own) return;
        AtomicAdd(counts_.foreign_rows + expert, 1);
        AtomicAdd(counts_.owed + seat, 1);
      });
    }
  }

  SHOAL_DEVICE void LayOutReplies() const {
    auto total = static_cast<int>(buffers_.own_result_rows.size());
    ForEachTogether(seating_.members, [&](int seat, bool live) {
      const int rows = live ? counts_.owed[seat] : 0;
      const int first = BlockScan(rows, total);
      if (live) buffers_.owed.address()[seat] = rows > 0 ? Extent{first, rows} : Extent{};
    });
  }

  // Results go in the order of the records, and messages lie in the inbox in the order of seats.
  SHOAL_DEVICE void Place() const {
    uint64_t next = PairOf(buffers_.awaited.address()[seating_.own].first,
                           static_cast<int>(buffers_.own_result_rows.size()));
    ForEachTogether(inbox_end_, [&](int row, bool live) {
      const int seat = live ? SenderOf(row) : -1;
      int count = 0;
      if (seat >= 0) ForEachExpertOf(row, [&](int) { ++count; });
      const uint64_t before =
          BlockScan(seat == seating_.own ? PairOf(count, 0) : PairOf(0, count), next);
      if (seat < 0) return;
      int result_row = seat == seating_.own ? HighOf(before) : LowOf(before);
      ForEachExpertOf(row, [&](int expert) {
        const int index = AtomicAdd(counts_.rows + expert, 1);
        buffers_.grouped_inbox_rows.address()[index] = row;
        buffers_.grouped_result_rows.address()[index] = result_row++;
      });
    });
  }

  const GroupRows& kernel_;
  const ExchangeBuffers& buffers_;
  const Seating seating_;
  const int experts_;
  const GroupCounts counts_;
  int inbox_end_ = 0;
};

SHOAL_DEVICE void Run(const GroupRows& kernel) { Grouping(kernel).Run(); }

}  // namespace shoal::cuda
