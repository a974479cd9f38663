// The kernels at decode and prefill sizes: on the first GPU if there is one, or else on every core.
#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "engine/model.h"
#include "engine/models/architectures.h"
#include "engine/page_pool.h"
#include "engine/weights/sources.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/devices.h"
#include "tests/bench/dummy_worker.h"

namespace shoal {
namespace {

// Weights and KV are taken in turn from more than any cache holds.
constexpr size_t kRotatedBytes = size_t{512} << 20;

std::unique_ptr<Backend> FastestBackend() {
  const auto gpus = FindAccelerators();
  std::unique_ptr<Backend> backend =
      CreateBackend(gpus.ok() ? gpus->front().target : CpuTargets()[0]).value();
  backend->SetThreads(static_cast<int>(std::thread::hardware_concurrency()));
  return backend;
}

constexpr const char* kFormatNames[] = {"bf16", "int8", "int4", "fp8", "mxfp4", "scaled_int4"};

// Registers `run` as "name/variant".
template <typename... Arguments>
auto* Register(std::string_view name, std::string_view variant,
               void (*run)(benchmark::State&, Arguments...), Arguments... arguments) {
  return benchmark::RegisterBenchmark(absl::StrCat(name, "/", variant), run, arguments...)
      ->UseRealTime();
}

struct Bench {
  std::unique_ptr<Backend> backend = FastestBackend();
  Arena arena = Arena::Create(*backend).value();

  // Fills all that has been taken with small random numbers. Zeros would flatter a GPU's clock.
  void Fill() {
    CHECK_OK(arena.Back());
    std::vector<Bf16> noise(1 << 20);
    for (uint64_t index = 0; Bf16& value : noise)
      value = ToBf16(1e-6F * static_cast<int16_t>(RandomBits(0, index++)));
    const DeviceSpan<Bf16> all = arena.taken().As<Bf16>();
    for (size_t first = 0; first < all.size(); first += noise.size()) {
      backend->CopyNow(all.address() + first, noise.data(),
                       std::min(noise.size(), all.size() - first) * sizeof(Bf16));
    }
  }

  // After Fill(), as noise makes no valid scales. The rest are copies of the first.
  void Load(const std::vector<Matrix>& matrices) {
    const WeightTable table{{{matrices[0]}}};
    CHECK_OK(LoadWeights(table, 0, 1, *CreateDummyWeights(table), *backend));
    for (const Matrix& copy : absl::MakeSpan(matrices).subspan(1)) {
      backend->CopyNow(copy.packed.address(), matrices[0].packed.address(),
                       backend->PackedBytes(copy.shape));
    }
  }

  template <typename T>
  void Set(DeviceSpan<T> span, const std::vector<T>& values) {
    backend->CopyNow(span.address(), values.data(), values.size() * sizeof(T));
  }

  // An iteration is one turn. They are repeated in runs, as a step repeats its layers.
  void Time(benchmark::State& state, int turns, double bytes, double multiply_adds,
            absl::FunctionRef<void(int turn)> enqueue) {
    const auto run = [&] {
      backend->Repeat(0, [&] {
        for (int turn = 0; turn < turns; ++turn) enqueue(turn);
      });
      CHECK_OK(backend->Finish());
    };
    run();
    while (state.KeepRunningBatch(turns)) run();
    state.SetLabel(backend->target());
    state.counters["bytes"] = {bytes, benchmark::Counter::kIsIterationInvariantRate};
    state.counters["multiply_adds"] = {multiply_adds,
                                       benchmark::Counter::kIsIterationInvariantRate};
  }
};

void Product(benchmark::State& state, WeightFormat format) {
  const auto rows = static_cast<int>(state.range(0));
  const MatrixShape shape{8192, static_cast<int>(state.range(1)), /*gated=*/false, format};
  Bench bench;
  const size_t bytes = bench.backend->PackedBytes(shape);
  std::vector<Matrix> weights(kRotatedBytes / bytes);
  for (Matrix& matrix : weights) matrix = bench.arena.TakeMatrix(shape);
  MatMul op{.count = bench.arena.Take<int32_t>(1),
            .in = bench.arena.TakeRows<Bf16>(rows, shape.inputs),
            .out = bench.arena.TakeRows<float>(rows, shape.outputs)};
  bench.Fill();
  bench.Load(weights);
  bench.Set(op.count, {rows});
  bench.backend->ExpectRows(rows, 0);
  bench.Time(state, static_cast<int>(weights.size()), static_cast<double>(bytes),
             1.0 * rows * shape.outputs * shape.inputs, [&](int turn) {
               op.weights = weights[turn];
               bench.backend->Enqueue(op);
             });
}

void Attention(benchmark::State& state) {
  constexpr int kContext = 4096;
  const auto rows = static_cast<int>(state.range(0));
  const auto head_size = static_cast<int>(state.range(1));
  const AttentionShape shape = head_size == 64 ? AttentionShape{16, 8, 64}
                               : head_size == 128
                                   ? AttentionShape{32, 4, 128}
                                   : AttentionShape{16, 1, head_size, /*latent_size=*/512};
  Bench bench;
  const size_t page_bytes = bench.backend->CacheBytes(shape);
  std::vector<int32_t> pages(kContext / kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  const size_t bytes = page_bytes * pages.size();
  const DeviceBytes cache = bench.arena.Take<std::byte>(kRotatedBytes);
  Attend op{.chunk_count = bench.arena.Take<int32_t>(1),
            .chunks = bench.arena.Take<Chunk>(1),
            .page_table = bench.arena.Take<int32_t>(pages.size()),
            .shape = shape,
            .queries = bench.arena.TakeRows<Bf16>(rows, shape.query_heads * head_size),
            .out = bench.arena.TakeRows<Bf16>(rows, shape.query_heads * shape.value_size())};
  bench.Fill();
  bench.Set(op.chunk_count, {1});
  bench.Set(op.chunks, {{0, rows, kContext - rows, 0}});
  bench.Set(op.page_table, pages);
  bench.backend->ExpectRows(rows, 0);
  const double multiply_adds =
      rows * (kContext - rows / 2.0) * shape.query_heads * (head_size + shape.value_size());
  bench.Time(state, rows > 1 ? 4 : static_cast<int>(kRotatedBytes / bytes),
             static_cast<double>(bytes), multiply_adds, [&](int turn) {
               op.cache = {cache.Slice(turn * bytes, bytes), page_bytes};
               bench.backend->Enqueue(op);
             });
}
BENCHMARK(Attention)
    ->ArgNames({"rows", "head"})
    ->ArgsProduct({{1, 2048}, {64, 128, 576}})
    ->UseRealTime();

// The operators that take a row at a time, at the sizes of Qwen3-30B-A3B.
struct RowOperators : Bench {
  static constexpr int kHidden = 2048;
  static constexpr AttentionShape kHeads{32, 4, 128};

  explicit RowOperators(benchmark::State& state)
      : state(state), rows(static_cast<int>(state.range(0))) {}

  template <typename T>
  DeviceRows<T> Rows(int width) {
    return arena.TakeRows<T>(rows, width);
  }

  // After Fill(). `values` are read for each row.
  void Time(const Op& op, double values) {
    Set(count, {rows});
    backend->ExpectRows(rows, 0);
    Bench::Time(state, 16, values * rows * sizeof(float), 0, [&](int) { backend->Enqueue(op); });
  }

  benchmark::State& state;
  const int rows;
  const DeviceCount count = arena.Take<int32_t>(1);
};

void Norm(benchmark::State& state) {
  RowOperators bench(state);
  const RmsNorm op{.count = bench.count,
                   .in = bench.Rows<float>(RowOperators::kHidden),
                   .weight = bench.arena.Take<float>(RowOperators::kHidden),
                   .epsilon = 1e-6F,
                   .out = bench.Rows<Bf16>(RowOperators::kHidden)};
  bench.Fill();
  bench.Time(op, op.in.width);
}
BENCHMARK(Norm)->ArgName("rows")->Arg(1)->Arg(512)->UseRealTime();

void Rotate(benchmark::State& state) {
  constexpr AttentionShape kHeads = RowOperators::kHeads;
  RowOperators bench(state);
  const size_t page_bytes = bench.backend->CacheBytes(kHeads);
  const RotateAndCache op{
      .count = bench.count,
      .shape = kHeads,
      .qkv = bench.Rows<float>((kHeads.query_heads + 2 * kHeads.kv_heads) * kHeads.head_size),
      .query_norm = bench.arena.Take<float>(kHeads.head_size),
      .key_norm = bench.arena.Take<float>(kHeads.head_size),
      .epsilon = 1e-6F,
      .rotary = bench.Rows<float>(kHeads.head_size),
      .cache_slots = bench.arena.Take<int32_t>(bench.rows),
      .cache = {bench.arena.Take<std::byte>(PagesFor(bench.rows) * page_bytes), page_bytes},
      .queries = bench.Rows<Bf16>(kHeads.query_heads * kHeads.head_size)};
  bench.Fill();
  std::vector<int32_t> slots(bench.rows);
  std::iota(slots.begin(), slots.end(), 0);
  bench.Set(op.cache_slots, slots);
  bench.Time(op, op.qkv.width);
}
BENCHMARK(Rotate)->ArgName("rows")->Arg(1)->Arg(512)->UseRealTime();

void Sampling(benchmark::State& state) {
  RowOperators bench(state);
  const Sample op{.count = bench.count,
                  .logits = bench.Rows<float>(151936),
                  .specs = bench.arena.Take<SampleSpec>(bench.rows),
                  .results = bench.arena.Take<SampleResult>(bench.rows)};
  bench.Fill();
  const float top_p = static_cast<float>(state.range(1)) / 100;
  bench.Set(op.specs, std::vector(bench.rows, SampleSpec{.temperature = top_p > 0 ? 1.0F : 0.0F,
                                                         .top_p = top_p > 0 ? top_p : 1,
                                                         .given_token = -1,
                                                         .alternatives = -1}));
  bench.Time(op, op.logits.width);
}
// A top-p of 0 stands for greedy.
BENCHMARK(Sampling)
    ->ArgNames({"rows", "top_p"})
    ->ArgsProduct({{1, 64}, {0, 90, 100}})
    ->UseRealTime();

// One layer of experts with balanced routing, from the router's scores to the sum.
void ExpertLayer(benchmark::State& state, const ModelSpec* model) {
  const ModelSpec& spec = *model;
  const auto tokens = static_cast<int>(state.range(0));
  Bench bench;
  Backend& backend = *bench.backend;
  const StepBuffers buffers(spec, {1, spec.experts}, {tokens, 1, 1}, bench.arena);
  const ExchangeBuffers& exchange = buffers.exchange;
  ExpertSlots slots = backend.LayOut({.hidden_size = spec.hidden_size,
                                      .intermediate_size = spec.expert_size,
                                      .format = spec.format,
                                      .biased = spec.expert_biases,
                                      .activation = spec.activation});
  slots.blobs = bench.arena.Take<std::byte>(slots.blob_bytes * spec.experts);
  const int choices = tokens * spec.top_k;
  const int touched = std::min(choices, spec.experts);
  const int turns = spec.experts / touched;
  const size_t scores_per_turn = static_cast<size_t>(tokens) * spec.experts;
  const DeviceSpan<float> logits = bench.arena.Take<float>(turns * scores_per_turn);
  Route route{.count = buffers.count,
              .rule = {.renormalize = true},
              .experts = bench.arena.TakeRows<int32_t>(tokens, spec.top_k),
              .weights = bench.arena.TakeRows<float>(tokens, spec.top_k)};
  bench.Fill();
  for (const auto& [shape, offset] :
       {std::pair(slots.gate_up(), size_t{0}), {slots.down(), slots.down_offset}}) {
    std::vector<Matrix> matrices;
    for (size_t blob = 0; blob < slots.blobs.size(); blob += slots.blob_bytes)
      matrices.push_back({shape, slots.blobs.Slice(blob + offset, backend.PackedBytes(shape))});
    bench.Load(matrices);
  }

  std::vector<float> scores(logits.size());
  for (int choice = 0; choice < turns * choices; ++choice)
    scores[choice / spec.top_k * spec.experts + choice % spec.experts] = 1;
  bench.Set(logits, scores);
  bench.Set(buffers.count, {tokens});
  bench.Set(buffers.homes, std::vector(spec.experts, 0));
  bench.Set(buffers.held, std::vector(spec.experts, 1));
  bench.Set(exchange.seating, {Seating{}});
  bench.Set(exchange.credits, {{0, tokens}});
  backend.ExpectRows(tokens, choices / spec.experts);
  bench.Time(
      state, turns * CeilDiv(tokens < 1024 ? 32 : 4, turns), 1.0 * touched * slots.blob_bytes,
      3.0 * choices * spec.hidden_size * spec.expert_size, [&](int turn) {
        route.logits = {logits.Slice(turn % turns * scores_per_turn, scores_per_turn),
                        spec.experts};
        backend.Enqueue(RouteAndRunAlone{
            route,
            {buffers.count, 0, buffers.normalized, route.experts, buffers.homes, exchange},
            {buffers.held, exchange, buffers.tally},
            {/*serving_peers=*/false, slots, exchange, buffers.expert_nanoseconds}});
        backend.Enqueue(Combine{buffers.count, 0, route.weights, 1, exchange, buffers.residual});
      });
}

// A few layers at published widths, with hardly a vocabulary.
constexpr std::string_view kQwen3 = R"(
  "model_type": "qwen3_moe", "vocab_size": 2048, "hidden_size": 2048, "num_hidden_layers": 4,
  "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "num_experts": 128,
  "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true,
  "max_position_embeddings": 40960)";
constexpr std::string_view kGptOss = R"(
  "model_type": "gpt_oss", "vocab_size": 2048, "hidden_size": 2880, "num_hidden_layers": 4,
  "num_attention_heads": 64, "num_local_experts": 32, "rope_scaling": {"rope_type": "yarn",
  "factor": 32, "original_max_position_embeddings": 4096},
  "quantization_config": {"quant_method": "mxfp4"})";
// With the experts of one worker in eight.
constexpr std::string_view kDeepseekV3 = R"(
  "model_type": "deepseek_v3", "vocab_size": 2048, "hidden_size": 7168, "num_hidden_layers": 2,
  "num_attention_heads": 128, "q_lora_rank": 1536, "n_routed_experts": 32,
  "moe_intermediate_size": 2048, "first_k_dense_replace": 0, "max_position_embeddings": 163840)";
constexpr std::string_view kQwen35 = R"(
  "model_type": "qwen3_5_moe_text", "vocab_size": 2048, "hidden_size": 2048,
  "num_hidden_layers": 4, "num_attention_heads": 16, "num_experts": 128)";
constexpr std::string_view kDeepseekV4 = R"(
  "model_type": "deepseek_v4", "vocab_size": 2048, "hidden_size": 4096, "num_hidden_layers": 2,
  "num_attention_heads": 64, "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024,
  "index_topk": 512, "compress_ratios": [4, 128], "num_hash_layers": 0, "n_routed_experts": 64,
  "moe_intermediate_size": 2048, "expert_dtype": "fp4")";
constexpr std::string_view kFp8 = R"(, "quantization_config": {"quant_method": "fp8"})";

ModelSpec Describe(std::string_view settings, std::string_view more = "") {
  return DescribeModel(absl::StrCat("{", settings, more, "}")).value();
}

struct FewLayers {
  static constexpr StepLimits kLimits{.max_tokens = 2048, .max_sequences = 512, .max_members = 1};

  explicit FewLayers(const ModelSpec* spec) : spec(spec) {}

  const ModelSpec* spec;
  std::unique_ptr<Backend> backend = FastestBackend();
  DummyWorker worker{Model::Create(*backend, *spec, kLimits).value(), kLimits.max_sequences,
                     /*context=*/1024};
};

// An iteration is one layer of a whole step.
void StepLayer(benchmark::State& state, const ModelSpec* spec) {
  static std::optional<FewLayers>& kept = *new std::optional<FewLayers>;
  FewLayers& layers = kept && kept->spec == spec ? *kept : kept.emplace(spec);
  const auto sequences = static_cast<int>(state.range(0));
  const auto rows = static_cast<int>(state.range(1));
  const auto context = static_cast<int>(state.range(2));
  Batch batch;
  const Model& model = layers.worker.model();
  for (int index = 0; index < sequences; ++index) AddSequence(model, index, context, rows, batch);
  layers.worker.Step(batch);
  while (state.KeepRunningBatch(model.experts().grid().layers)) layers.worker.Step(batch);
}

void RegisterByFormat() {
  static std::map<std::string, ModelSpec> experts = {{"gpt_oss_mxfp4", Describe(kGptOss)}};
  experts.begin()->second.format = WeightFormat::kMxfp4;
  for (size_t index = 0; index < std::size(kFormatNames); ++index) {
    const auto format = static_cast<WeightFormat>(index);
    Register("Product", kFormatNames[index], Product, format)
        ->ArgNames({"rows", "inputs"})
        ->ArgsProduct({{1, 4, 32, 128, 2048}, {512, 2048}});
    (experts[absl::StrCat("qwen3_", kFormatNames[index])] = Describe(kQwen3)).format = format;
  }
  for (const auto& [name, spec] : experts) {
    Register("ExpertLayer", name, ExpertLayer, &spec)
        ->ArgName("tokens")
        ->ArgsProduct({{1, 32, 1024, 8192}})
        ->Unit(benchmark::kMicrosecond);
  }
}

void RegisterSteps() {
  static const std::map<std::string, ModelSpec> models = {
      {"deepseek_v3_fp8", Describe(kDeepseekV3, kFp8)},
      {"deepseek_v4_fp4", Describe(kDeepseekV4, kFp8)},
      {"gpt_oss_mxfp4", Describe(kGptOss)},
      {"qwen3_5_bf16", Describe(kQwen35)},
      {"qwen3_bf16", Describe(kQwen3)},
      {"qwen3_fp8", Describe(kQwen3, kFp8)}};
  for (const auto& [name, spec] : models) {
    Register("StepLayer", name, StepLayer, &spec)
        ->ArgNames({"sequences", "rows", "context"})
        ->ArgsProduct({{1}, {1}, {128, 32768}})
        ->ArgsProduct({{1, 4, 16, 64, 512}, {1}, {1024}})
        ->Args({1, 512, 512})
        ->Args({1, 2048, 2048})
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  shoal::RegisterByFormat();
  shoal::RegisterSteps();
  benchmark::RunSpecifiedBenchmarks();
}
