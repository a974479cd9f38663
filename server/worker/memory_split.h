// How a worker divides its memory between experts and KV.
#pragma once

#include <algorithm>
#include <cstddef>

#include "engine/expert_store.h"
#include "engine/model.h"

namespace shoal {

// What is kept for experts while `held_bytes` of them are held.
inline size_t WithSpareSlots(size_t held_bytes, int spare_slots, const ExpertStore& store) {
  return std::min(held_bytes + spare_slots * store.blob_bytes(),
                  store.grid().size() * store.blob_bytes());
}

// The longest request, of `least_pages`, always fits. `most_pages` is lower than that only while
// other workers of the host have the memory.
inline int KvPagesBeside(size_t expert_bytes, const Footprint& footprint, size_t memory,
                         int least_pages, int most_pages) {
  const size_t left = memory - std::min(memory, footprint.fixed + expert_bytes);
  return static_cast<int>(
      std::min<size_t>(std::max<size_t>(left / footprint.page, least_pages), most_pages));
}

}  // namespace shoal
