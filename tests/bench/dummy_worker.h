#pragma once

#include <memory>
#include <utility>

#include "comm/device_transport.h"
#include "engine/model.h"
#include "engine/page_pool.h"
#include "engine/weights/sources.h"

namespace shoal {

// Adds the last `rows` tokens of the `index`th sequence of `context`, whose pages are in order.
inline void AddSequence(const Model& model, int index, int context, int rows, Batch& batch) {
  const int pages = model.footprint().PagesOf(context);
  const int first_page = index * pages;
  const auto listed = static_cast<int>(batch.page_table.size());
  const int state = listed + PagesFor(context);
  batch.chunks.push_back({static_cast<int>(batch.tokens.size()), rows, context - rows, listed,
                          state, state + model.limits().state_pages});
  for (int page = 0; page < pages; ++page) batch.page_table.push_back(first_page + page);
  for (int position = context - rows; position < context; ++position) {
    batch.tokens.push_back(static_cast<Token>(batch.tokens.size()));
    batch.positions.push_back(position);
    batch.cache_slots.push_back(first_page * kPageTokens + position);
  }
}

// A worker that is alone, and holds a whole model with random weights.
class DummyWorker {
 public:
  DummyWorker(std::unique_ptr<Model> model, int sequences, int context)
      : model_(std::move(model)),
        transport_(CreateTransport(model_->backend(), model_->max_message_bytes())),
        cache_(model_->backend()
                   .Reserve(sequences * model_->footprint().PagesOf(context) *
                            model_->footprint().page)
                   .value()) {
    const std::unique_ptr<WeightSource> weights = CreateDummyWeights(model_->weights());
    const ExpertGrid& grid = model_->experts().grid();
    Holdings all;
    for (int expert = 0; expert < grid.size(); ++expert) all.push_back(ExpertId{expert});
    CHECK_OK(model_->Allocate());
    CHECK_OK(model_->LoadDense(*weights));
    CHECK_OK(model_->experts().Open(all));
    for (const ExpertId expert : all) CHECK_OK(model_->LoadExpert(expert, *weights));
    CHECK_OK(model_->SetRouting(Routing::For(grid, {{WorkerId{0}, all}}, {}, WorkerId{0})));
    CHECK_OK(model_->backend().Back(cache_));
  }

  const Model& model() const { return *model_; }
  DeviceBytes cache() const { return cache_; }

  ExpertWork Step(const Batch& batch) {
    Backend& backend = model_->backend();
    Model::Work work;
    model_->Enqueue(batch, {{0, static_cast<int>(batch.tokens.size())}},
                    {backend, *transport_, 0, 1, cache_, model_->footprint().page, Company::kAlone},
                    work);
    CHECK_OK(backend.Finish());
    return work.experts;
  }

 private:
  const std::unique_ptr<Model> model_;
  const std::unique_ptr<LinkTransport> transport_;
  const DeviceBytes cache_;
};

}  // namespace shoal
