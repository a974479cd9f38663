#include "engine/self_check.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "comm/link_transport.h"
#include "engine/engine.h"
#include "engine/models/miniature.h"
#include "engine/weights/sources.h"
#include "eplb/planner.h"
#include "kernels/cpu/cpu_backend.h"

namespace shoal {
namespace {

// In one step, enough for the largest tiles.
constexpr int kCheckedTokens = 270;
// Rounding alone gives about a tenth of this. It is of the ninth tenth, as a router may have a tie.
constexpr float kMostError = 0.02F;

// Gives the logprob of each token after the first.
class Scorer {
 public:
  absl::Status Load(Backend& backend, ModelSpec spec) {
    ABSL_ASSIGN_OR_RETURN(
        model_, Model::Create(backend, std::move(spec), {kCheckedTokens, 1, 1, kCheckedTokens}));
    ABSL_ASSIGN_OR_RETURN(pool_, PagePool::Create(backend, model_->footprint().page,
                                                  model_->footprint().PagesOf(kCheckedTokens)));
    ABSL_RETURN_IF_ERROR(model_->Allocate());
    const std::unique_ptr<WeightSource> weights = CreateDummyWeights(model_->weights());
    ABSL_RETURN_IF_ERROR(model_->LoadDense(*weights));
    const ExpertGrid& grid = model_->experts().grid();
    ABSL_ASSIGN_OR_RETURN(const Placement placement,
                          PlanEven(grid, {{WorkerId{}, {.capacity = grid.size()}}}, 0));
    ABSL_RETURN_IF_ERROR(model_->experts().Open(placement.at(WorkerId{})));
    for (const ExpertId expert : placement.at(WorkerId{}))
      ABSL_RETURN_IF_ERROR(model_->LoadExpert(expert, *weights));
    return model_->SetRouting(Routing::For(grid, placement, {}, WorkerId{}));
  }

  absl::StatusOr<std::vector<float>> Score(const std::vector<int>& steps) {
    Backend& backend = model_->backend();
    LinkTransport transport(backend, 0);
    Scheduler scheduler(*pool_, model_->limits(), model_->spec().vocab_size);
    Request request{.prompt_size = kCheckedTokens,
                    .sampling = {.max_tokens = 0, .score_prompt = true}};
    for (int index = 0; index < kCheckedTokens; ++index) {
      request.tokens.push_back(
          static_cast<Token>(RandomBits(0, index) % model_->spec().vocab_size));
    }
    scheduler.Add(std::move(request));
    scheduler.Admit();

    std::vector<float> logprobs;
    for (const int tokens : steps) {
      const Batch batch = scheduler.Schedule(tokens);
      const Pass pass{backend,        transport, 0, 1, pool_->memory(), pool_->page_bytes(),
                      Company::kAlone};
      Model::Work work;
      model_->Enqueue(batch, {Extent{0, tokens}}, pass, work);
      ABSL_RETURN_IF_ERROR(backend.Finish());
      for (const SampleResult& result : work.head.results) logprobs.push_back(result.logprob);
      scheduler.Advance(batch, work.head.results);
    }
    return logprobs;
  }

 private:
  std::unique_ptr<Model> model_;
  std::unique_ptr<PagePool> pool_;
};

}  // namespace

absl::Status CheckAgainstCpu(Backend& backend, const ModelSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, CreateCpuBackend(CpuTargets()[0], 1));
  Scorer reference;
  Scorer checked;
  ABSL_RETURN_IF_ERROR(reference.Load(*cpu, MiniatureOf(spec)));
  ABSL_RETURN_IF_ERROR(checked.Load(backend, MiniatureOf(spec)));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> expected, reference.Score({kCheckedTokens}));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> whole, checked.Score({kCheckedTokens}));
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> start, checked.Score({60, 1, 7}));

  std::vector<float> errors(expected.size());
  std::ranges::transform(whole, expected, errors.begin(), [](float a, float b) {
    return std::isnan(a) ? INFINITY : std::abs(a - b);
  });
  std::ranges::sort(errors);
  const float error = errors[errors.size() * 9 / 10];
  const bool invariant = std::equal(start.begin(), start.end(), whole.begin());
  if (error <= kMostError && invariant) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the kernels for %s fail their check: logprobs are %g from the CPU's and %s on the batch; "
      "--device cpu avoids them",
      backend.target(), error, invariant ? "do not depend" : "depend"));
}

}  // namespace shoal
