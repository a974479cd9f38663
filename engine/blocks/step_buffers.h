#pragma once

#include <cstdint>

#include "engine/models/spec.h"
#include "engine/step_plan.h"
#include "eplb/placement.h"
#include "kernels/arena.h"

namespace shoal {

// For CountChoices and ChooseReplicas. The host writes the first four for each epoch.
struct ReplicaBuffers {
  DeviceSpan<int32_t> first;
  DeviceSpan<Replica> all;
  DeviceSpan<float> slowness;
  DeviceSpan<SplitSettings> settings;

  DeviceRows<int32_t> counts;
  DeviceSpan<Extent> to_send;
  DeviceSpan<Extent> to_receive;
  DeviceRows<int32_t> seats;
};

struct RotaryBuffers {
  DeviceSpan<float> frequencies;
  DeviceRows<float> table;
};

// The device memory that all blocks share. Its addresses never change.
struct StepBuffers {
  StepBuffers(const ModelSpec& spec, const ExpertGrid& grid, const StepLimits& limits,
              Arena& arena);

  // Attention for the step's chunks. The cache is left to set.
  Attend AttendWith(const AttentionShape& shape, float scale, DeviceRows<Bf16> queries,
                    DeviceRows<Bf16> out) const {
    return {chunk_count, chunks, page_table, shape, scale, queries, {}, out};
  }

  // Written by the host for each step, from its Batch.
  DeviceCount count;
  DeviceSpan<int32_t> tokens;
  DeviceSpan<int32_t> positions;
  DeviceSpan<int32_t> cache_slots;
  DeviceCount chunk_count;
  DeviceSpan<Chunk> chunks;
  DeviceSpan<int32_t> page_table;

  // Written by the host for each epoch. By expert, over all layers.
  DeviceSpan<int32_t> homes;
  DeviceSpan<int32_t> held;

  // Of this step: the rows that each expert has had, and the time of all.
  DeviceSpan<int32_t> tally;
  DeviceSpan<uint64_t> expert_nanoseconds;

  ReplicaBuffers replicas;
  RotaryBuffers rotary;
  RotaryBuffers local_rotary;
  DeviceRows<float> residual;
  DeviceRows<float> block_input;  // The same, unless there are several streams.
  DeviceRows<Bf16> normalized;
  ExchangeBuffers exchange;
};

}  // namespace shoal
