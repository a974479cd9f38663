#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "comm/transport.h"
#include "engine/blocks/model_builder.h"
#include "engine/models/spec.h"

#include "kernels/backend.h"

namespace shoal {

// What a worker has to do with others in a pass.
enum class Company { kAlone, kPeers, kPeersWithReplicas };

// What one pass through the model runs on.
struct Pass {
  Backend& backend;
  Transport& transport;
  uint64_t step;
  int rounds;  // With none, experts are skipped and no peer is involved.
  DeviceBytes cache;
  size_t page_bytes;
  Company company;
  Sequences sequences;  // The model sets it.

  // For the layer whose part of a page starts at `offset`.
  LayerCache CacheFrom(size_t offset) const {
    return {cache.Slice(offset, page_bytes - offset), page_bytes};
  }
};

// Most read the normalised residual stream, and add to the stream. A block only enqueues, and what
// it enqueues depends on neither the batch nor the step, and on the layout only through `company`.
class Block {
 public:
  virtual ~Block() = default;
  virtual void Enqueue(const Pass& pass) const = 0;
};

std::unique_ptr<Block> BuildBlock(const AttentionSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const LatentAttentionSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const SparseAttentionSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const DeltaNetSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const StreamsSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const MlpSpec& spec, ModelBuilder& model);
std::unique_ptr<Block> BuildBlock(const MoeSpec& spec, ModelBuilder& model);

}  // namespace shoal
