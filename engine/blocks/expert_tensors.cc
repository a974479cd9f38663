#include "engine/blocks/expert_tensors.h"

#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

std::string SeparateName(const MoeSpec::SeparateNames& names, int index, const std::string& part) {
  return absl::StrCat(names.prefix, ".", index, ".", part, ".weight");
}

// As codes, a matrix has a row for each output, and otherwise a column.
void SpellInterleaved(const ModelSpec& model, const std::string& prefix, int index,
                      ExpertSpellings& out) {
  const int experts = model.experts;
  const int hidden = model.hidden_size;
  const int inner = model.expert_size;
  Spelling coded;
  Spelling plain;
  for (const int first : {0, 1}) {
    const Selection half{first, inner, /*step=*/2};
    coded.push_back({prefix + ".gate_up_proj_blocks", {experts, 2 * inner, hidden}, index, half});
    plain.push_back({prefix + ".gate_up_proj", {experts, hidden, 2 * inner}, index, {}, half});
    out.biases.push_back({prefix + ".gate_up_proj_bias", {experts, 2 * inner}, index, half});
  }
  out.gate_up = {coded, plain};
  out.down = {{{prefix + ".down_proj_blocks", {experts, hidden, inner}, index}},
              {{prefix + ".down_proj", {experts, inner, hidden}, index, {}, Selection{0, hidden}}}};
  out.biases.push_back({prefix + ".down_proj_bias", {experts, hidden}, index});
}

}  // namespace

std::string FirstExpertTensor(const MoeSpec& spec) {
  if (!spec.separate.empty()) return SeparateName(spec.separate[0], 0, spec.separate[0].gate);
  return spec.stacked.empty() ? spec.interleaved + ".gate_up_proj" : spec.stacked[0].gate_up;
}

void AddExperts(const MoeSpec& spec, int layer, ModelBuilder& model) {
  const int experts = model.spec.experts;
  const int hidden = model.spec.hidden_size;
  const int inner = model.spec.expert_size;
  for (int index = 0; index < experts; ++index) {
    ExpertSpellings spellings;
    for (const MoeSpec::SeparateNames& names : spec.separate) {
      spellings.gate_up.push_back({{SeparateName(names, index, names.gate), {inner, hidden}},
                                   {SeparateName(names, index, names.up), {inner, hidden}}});
      spellings.down.push_back({{SeparateName(names, index, names.down), {hidden, inner}}});
    }
    for (const MoeSpec::StackedNames& names : spec.stacked) {
      spellings.gate_up.push_back({{names.gate_up, {experts, 2 * inner, hidden}, index}});
      spellings.down.push_back({{names.down, {experts, hidden, inner}, index}});
    }
    if (!spec.interleaved.empty()) SpellInterleaved(model.spec, spec.interleaved, index, spellings);
    model.AddExpert(model.experts.grid().At(layer, index), std::move(spellings));
  }
}

}  // namespace shoal
