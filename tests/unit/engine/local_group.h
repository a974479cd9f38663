#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "comm/device_transport.h"
#include "engine/engine.h"
#include "engine/models/architectures.h"
#include "engine/weights/sources.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/devices.h"
#include "tests/support/deferring_backend.h"
#include "tests/support/memory_link.h"

namespace shoal {

// Two layers of five experts, with a dense layer between them.
inline constexpr char kTinyConfig[] = R"({
  "model_type": "qwen3_moe", "vocab_size": 101, "hidden_size": 48, "num_hidden_layers": 3,
  "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 12, "num_experts": 5,
  "num_experts_per_tok": 2, "moe_intermediate_size": 22, "intermediate_size": 40,
  "mlp_only_layers": [1], "norm_topk_prob": true, "max_position_embeddings": 512})";
// With the same experts, and a state.
inline constexpr const char* kTinyStatefulConfigs[] = {
    R"({
  "model_type": "qwen3_next", "vocab_size": 101, "hidden_size": 48, "num_hidden_layers": 2,
  "num_attention_heads": 4, "head_dim": 16, "full_attention_interval": 2, "num_experts": 5,
  "num_experts_per_tok": 2, "moe_intermediate_size": 22, "shared_expert_intermediate_size": 40,
  "linear_num_key_heads": 1, "linear_num_value_heads": 3, "linear_key_head_dim": 32,
  "linear_value_head_dim": 32, "max_position_embeddings": 512})",
    R"({
  "model_type": "deepseek_v4", "vocab_size": 101, "hidden_size": 48, "num_hidden_layers": 2,
  "num_attention_heads": 2, "head_dim": 32, "qk_rope_head_dim": 8, "q_lora_rank": 16,
  "o_groups": 2, "o_lora_rank": 16, "sliding_window": 20, "compress_ratios": [128, 4],
  "index_n_heads": 3, "index_head_dim": 16, "index_topk": 7, "n_routed_experts": 5,
  "num_hash_layers": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 22,
  "max_position_embeddings": 512})"};
inline constexpr ExpertGrid kTinyGrid{2, 5};

using Outputs = std::map<SequenceId, std::vector<OutputToken>>;

// Engines with dummy weights in one process, each stepping on a thread of its own.
class LocalGroup {
 public:
  struct Options {
    int workers = 1;
    bool deferring = true;
    int max_tokens = 64;
    int pages = 64;
    std::string target = CpuTargets()[0];
    bool direct = true;  // Whether GPUs write into each other's mailboxes.
    const char* config = kTinyConfig;
  };

  struct Worker {
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Model> model;
    std::unique_ptr<PagePool> pool;
    std::unique_ptr<LinkTransport> transport;
    std::optional<Engine> engine;
    std::vector<SequenceUpdate> updates;
    std::vector<StepRecord> records;
    std::vector<std::pair<Wire*, int>> ends;
  };

  explicit LocalGroup(const Options& options) : workers_(options.workers) {
    for (Worker& worker : workers_) Build(options, worker);
    for (int a = 0; a < options.workers; ++a) {
      for (int b = 0; b < a; ++b) {
        Wire& wire = wires_.emplace_back(wires_.size());
        const auto fitted = [&](int side, const Worker& worker) {
          return FitLink(wire.End(side), *worker.backend, worker.model->max_message_bytes(),
                         {.mapping = options.direct})
              .value();
        };
        std::unique_ptr<Link> to_b = fitted(0, workers_[a]);
        std::unique_ptr<Link> to_a = fitted(1, workers_[b]);
        CHECK_OK(to_b->Connect(to_a->address()));
        CHECK_OK(to_a->Connect(to_b->address()));
        workers_[a].transport->AddLink(PeerId{b}, std::move(to_b));
        workers_[b].transport->AddLink(PeerId{a}, std::move(to_a));
        workers_[a].ends.emplace_back(&wire, 0);
        workers_[b].ends.emplace_back(&wire, 1);
      }
    }
  }

  Worker& worker(int id) { return workers_[id]; }
  Scheduler& scheduler(int id) { return workers_[id].engine->scheduler(); }
  const Outputs& outputs() const { return outputs_; }

  SplitRule rule;  // For the next epoch.

  // Starts an epoch in which `members` hold `replicas` of each expert between them, and no more.
  void Begin(const std::vector<int>& members, int replicas = 1) {
    placement_.clear();
    for (const int member : members) placement_[WorkerId{member}];
    for (int expert = 0; expert < kTinyGrid.size(); ++expert) {
      for (int replica = 0; replica < replicas; ++replica) {
        placement_[WorkerId{members[(expert + replica) % members.size()]}].push_back(
            ExpertId{expert});
      }
    }
    for (const auto& [id, holdings] : placement_) {
      Model& model = *worker(static_cast<int>(id)).model;
      model.experts().KeepOnly(holdings);
      const Holdings lacking = Difference(holdings, model.experts().held());
      CHECK_OK(model.experts().Open(lacking));
      for (const ExpertId expert : lacking) {
        CHECK_OK(model.LoadExpert(expert, *CreateDummyWeights(model.weights())));
      }
    }
    Restart();
  }

  // Starts an epoch like the last.
  void Restart() {
    ++epoch_;
    for (const auto& [id, holdings] : placement_) {
      CHECK_OK(worker(static_cast<int>(id))
                   .engine->Begin(Roster::For(epoch_, kTinyGrid, placement_, rule, id)));
    }
  }

  // Returns each member's result. One that fails halts the others, as the coordinator would.
  std::vector<absl::StatusOr<uint64_t>> Step(const std::map<int, uint64_t>& next_epochs = {}) {
    std::vector<absl::StatusOr<uint64_t>> results(placement_.size());
    std::vector<std::jthread> threads;
    for (const auto& [id, holdings] : placement_) {
      threads.emplace_back([&, member = static_cast<int>(id), seat = threads.size()] {
        results[seat] =
            worker(member).engine->Step(next_epochs.contains(member) ? next_epochs.at(member) : 0);
        if (results[seat].ok()) return;
        for (Worker& other : workers_) other.transport->AbandonEpochsBefore(epoch_ + 1);
        FlushStaleSends(worker(member));
      });
    }
    threads.clear();
    CollectOutputs();
    return results;
  }

  void Run(int steps) {
    for (; steps > 0 && busy(); --steps) {
      for (const absl::StatusOr<uint64_t>& result : Step()) CHECK_OK(result);
    }
    for (Worker& member : workers_) CHECK_OK(member.engine->Land());
    CollectOutputs();
  }

  const Outputs& Finish() {
    Run(/*steps=*/2000);
    CHECK(!busy());
    return outputs_;
  }

  bool busy() {
    return std::ranges::any_of(workers_, [](Worker& w) { return w.engine->has_work(); });
  }

 private:
  void CollectOutputs() {
    for (Worker& member : workers_) {
      for (const SequenceUpdate& update : std::exchange(member.updates, {})) {
        for (const OutputToken& token : update.tokens) outputs_[update.id].push_back(token);
      }
    }
  }

  // The transport would read them from device memory in its next wait, which is allowed to it
  // alone.
  static void FlushStaleSends(Worker& worker) {
    worker.backend->EnqueueHostCall([&] {
      for (const auto& [wire, side] : worker.ends) wire->Flush(side);
      return absl::OkStatus();
    });
    CHECK_OK(worker.backend->Finish());
  }

  static void Build(const Options& options, Worker& worker) {
    worker.backend = CreateBackend(options.target).value();
    if (options.deferring) {
      worker.backend = std::make_unique<DeferringBackend>(std::move(worker.backend));
    }
    const StepLimits limits{.max_tokens = options.max_tokens,
                            .max_sequences = 8,
                            .max_members = 3,
                            .mixed_prefill_tokens = options.max_tokens};
    worker.model =
        Model::Create(*worker.backend, DescribeModel(options.config).value(), limits).value();
    Model& model = *worker.model;
    CHECK_OK(model.Allocate());
    CHECK_OK(model.LoadDense(*CreateDummyWeights(model.weights())));
    worker.pool = PagePool::Create(*worker.backend, model.footprint().page, options.pages).value();
    worker.transport = CreateTransport(*worker.backend, model.max_message_bytes());
    worker.engine.emplace(
        model, *worker.pool, *worker.transport,
        [&worker](const std::vector<SequenceUpdate>& updates, const StepRecord* record) {
          if (record != nullptr) worker.records.push_back(*record);
          worker.updates.insert(worker.updates.end(), updates.begin(), updates.end());
        });
    CHECK_OK(worker.engine->WarmUp());
  }

  std::deque<Wire> wires_;
  std::deque<Worker> workers_;
  Placement placement_;
  uint64_t epoch_ = 0;
  Outputs outputs_;
};

}  // namespace shoal
