// Decodes a model of one layer on every core, with random weights, for families.py. Each line of
// input takes a step, and gets as JSON its time and the least that it had to read and multiply.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "engine/models/architectures.h"
#include "kernels/cpu/cpu_backend.h"
#include "nlohmann/json.hpp"
#include "tests/bench/dummy_worker.h"

namespace shoal {
namespace {

// Steps take turns among so many sets of sequences, so that they choose different experts.
constexpr int kSequenceSets = 16;

struct Cost {
  void Add(const Cost& more, double reads, double uses) {
    bytes += reads * more.bytes;
    multiply_adds += uses * more.multiply_adds;
  }

  double bytes = 0;
  double multiply_adds = 0;
};

// In a checkpoint, whatever the kernels make of it. FP8's few scales are left out.
double PublishedBits(WeightFormat format) {
  if (format == WeightFormat::kFp8) return 8;
  if (format == WeightFormat::kMxfp4) return 4.25;
  return format == WeightFormat::kScaledInt4 ? 4.5 : 16;
}

// For one token, of the layer's matrices among `count` weights.
Cost CostOfWeights(const Model& model, int first, int count) {
  Cost cost;
  for (const Weight& weight : absl::MakeSpan(model.weights().weights).subspan(first, count)) {
    const std::string& name = weight.spellings.front().front().name;
    if (!weight.is_matrix() || name.find("layers.") == std::string::npos) continue;
    const MatrixShape& shape = std::get<Matrix>(weight.place).shape;
    // Half of this one is published in a code, but kept in BF16.
    const WeightFormat format =
        name.ends_with(".kv_b_proj.weight") ? model.spec().published_format(name) : shape.format;
    const double size = 1.0 * shape.rows() * shape.inputs;
    cost.Add({size * PublishedBits(format) / 8, size}, 1, 1);
  }
  return cost;
}

Cost CostOfKeys(const AttentionShape& shape, double keys) {
  return {keys * shape.kv_heads * shape.head_size * (shape.latent_size > 0 ? 1 : 2) * sizeof(Bf16),
          keys * shape.query_heads * (shape.head_size + shape.value_size())};
}

// Of what a block keeps, for one token.
Cost CostOfMemory(const AttentionSpec& block, int context) {
  return CostOfKeys(block.shape, block.window > 0 ? std::min(context, block.window) : context);
}
Cost CostOfMemory(const LatentAttentionSpec& block, int context) {
  return CostOfKeys(block.shape(), context);
}
Cost CostOfMemory(const SparseAttentionSpec& block, int context) {
  const int summaries = block.ratio > 0 ? context / block.ratio : 0;
  const int seen = block.indexed ? std::min(summaries, block.most_chosen) : summaries;
  return CostOfKeys({block.heads, 1, block.head_size, block.head_size},
                    std::min(context, block.window) + seen);
}
Cost CostOfMemory(const DeltaNetSpec& block, int /*context*/) {
  const double size = 1.0 * block.shape.key_size * block.shape.values();
  return {size * sizeof(float), 3 * size};
}
Cost CostOfMemory(const auto& /*block*/, int /*context*/) { return {}; }

std::unique_ptr<Model> WithExpertsThatFit(Backend& backend, ModelSpec spec,
                                          const StepLimits& limits, size_t bytes) {
  const Footprint needed = Model::Create(backend, spec, limits).value()->footprint();
  RouteRule rule;
  for (const BlockSpec& block : spec.blocks) {
    if (const auto* moe = std::get_if<MoeSpec>(&block)) rule = moe->rule;
  }
  const auto fitting = static_cast<int>((bytes - std::min(bytes, needed.fixed)) / needed.expert);
  spec.experts = std::min(spec.experts, fitting - fitting % rule.groups);
  QCHECK_GE(spec.experts / rule.groups * rule.best_groups, spec.top_k) << "too little memory";
  return Model::Create(backend, std::move(spec), limits).value();
}

void DecodeOnDemand(const nlohmann::json& request) {
  const int streams = request.at("streams");
  const int context = request.at("context");
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  const std::unique_ptr<Backend> backend =
      CreateCpuBackend(CpuTargets()[0], CPU_COUNT(&allowed)).value();
  DummyWorker worker(
      WithExpertsThatFit(*backend, DescribeModel(request.at("config").dump()).value(),
                         {.max_tokens = streams, .max_sequences = streams, .max_members = 1},
                         request.at("memory")),
      kSequenceSets * streams, context);
  const DeviceSpan<Bf16> cache = worker.cache().As<Bf16>();
  for (size_t i = 0; i < cache.size(); ++i) {
    cache.address()[i] = ToBf16(1e-4F * static_cast<int16_t>(RandomBits(0, i)));
  }

  const Model& model = worker.model();
  const WeightTable& table = model.weights();
  const Cost dense = CostOfWeights(model, 0, table.dense_count);
  const Cost expert = CostOfWeights(model, table.dense_count, table.per_expert);
  std::string line;
  for (int step = 0; std::getline(std::cin, line); ++step) {
    Batch batch;
    for (int stream = 0; stream < streams; ++stream) {
      AddSequence(model, step % kSequenceSets * streams + stream, context, 1, batch);
      batch.tokens.back() = (step * streams + stream) % model.spec().vocab_size;
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<int32_t> tally = worker.Step(batch).tally;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    Cost cost;
    cost.Add(dense, 1, streams);
    for (const BlockSpec& block : model.spec().blocks) {
      cost.Add(std::visit([&](const auto& kind) { return CostOfMemory(kind, context); }, block),
               streams, streams);
    }
    for (const int rows : tally) cost.Add(expert, rows > 0 ? 1 : 0, rows);
    const nlohmann::json result = {{"experts", model.spec().experts},
                                   {"seconds", time.count()},
                                   {"bytes", cost.bytes},
                                   {"multiply_adds", cost.multiply_adds}};
    std::cout << result << '\n';
  }
}

}  // namespace
}  // namespace shoal

int main(int count, char** arguments) {
  QCHECK_EQ(count, 2) << "give the settings as JSON";
  shoal::DecodeOnDemand(nlohmann::json::parse(arguments[1]));
}
