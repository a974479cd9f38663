#include "engine/blocks/head.h"

#include <algorithm>

namespace shoal {
namespace {

// Each slice reads the weights again, and each of its rows takes a row of logits.
int SliceRows(const StepLimits& limits) { return std::clamp(limits.max_sequences / 4, 64, 256); }

}  // namespace

Head::Head(const Matrix& embeddings, ModelBuilder& model)
    : norm_(model.AddNorm("model.norm.weight")) {
  const ModelSpec& spec = model.spec;
  Arena& workspace = model.workspace;
  const int slice_rows = SliceRows(model.limits);
  norm_.count = workspace.Take<int32_t>(1);
  norm_.select = workspace.Take<int32_t>(slice_rows);
  project_ = {
      .count = norm_.count,
      .in = norm_.out,
      .weights = spec.tied_embeddings ? embeddings : model.AddVocabularyMatrix("lm_head.weight"),
      .scale = spec.logit_scale,
      .out = workspace.TakeRows<float>(slice_rows, spec.vocab_size)};
  sample_ = {.count = norm_.count,
             .logits = project_.out,
             .specs = workspace.Take<SampleSpec>(slice_rows),
             .edits = workspace.Take<LogitEdit>(2 * spec.vocab_size),
             .results = workspace.Take<SampleResult>(model.buffers.tokens.size()),
             .masks = workspace.TakeRows<uint32_t>(slice_rows, MaskWords(spec.vocab_size))};
}

void Head::Enqueue(Backend& backend, absl::Span<const SampleRow> samples, Work& work) const {
  for (const SampleRow& sample : samples) {
    if (work.slices.empty() || work.slices.back().count == static_cast<int>(sample_.specs.size()) ||
        work.slices.back().edits.size() + sample.edits.size() > sample_.edits.size()) {
      work.slices.emplace_back();
    }
    Work::Slice& slice = work.slices.back();
    ++slice.count;
    slice.rows.push_back(sample.row);
    SampleSpec& spec = slice.specs.emplace_back(sample.spec);
    spec.first_edit = static_cast<int32_t>(slice.edits.size());
    spec.edits = static_cast<int32_t>(sample.edits.size());
    slice.edits.insert(slice.edits.end(), sample.edits.begin(), sample.edits.end());
    spec.masked = !sample.mask.empty();
    if (spec.masked) {
      slice.masks.resize((slice.count - 1) * sample.mask.size());
      slice.masks.insert(slice.masks.end(), sample.mask.begin(), sample.mask.end());
    }
  }

  work.results.resize(samples.size());
  Sample sample = sample_;
  for (const Work::Slice& slice : work.slices) {
    backend.Upload(norm_.count, absl::MakeSpan(&slice.count, 1));
    backend.Upload(norm_.select, slice.rows);
    backend.Upload(sample_.specs, slice.specs);
    backend.Upload(sample_.edits, slice.edits);
    if (!slice.masks.empty()) backend.Upload(sample_.masks.values, slice.masks);
    backend.ExpectRows(slice.count, 0);
    backend.Enqueue(norm_);
    backend.Enqueue(project_);
    backend.Enqueue(sample);
    sample.results = sample.results.Slice(slice.count, sample.results.size() - slice.count);
  }
  backend.Download(absl::MakeSpan(work.results), sample_.results);
}

}  // namespace shoal
