#include "engine/models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

constexpr int kMaxPositions = 1 << 24;  // Beyond this a float cannot tell positions apart.

// YaRN slows the rotations that are long next to the trained context, and leaves the short ones.
void ApplyYarn(ModelConfig& rope, double theta, ModelSpec& spec) {
  const int trained =
      rope.Size("original_max_position_embeddings", kMaxPositions, spec.max_positions);
  const double factor = rope.Positive("factor", static_cast<double>(spec.max_positions) / trained);
  const auto sharpening = [&](double weight) {
    return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
  };
  const double implied =
      rope.Has("mscale") && rope.Has("mscale_all_dim")
          ? sharpening(rope.Positive("mscale")) / sharpening(rope.Positive("mscale_all_dim"))
          : sharpening(1);
  spec.rotary.sharpening =
      static_cast<float>(std::pow(sharpening(rope.Positive("mscale_all_dim", 0)), 2));
  spec.rotary.scale = static_cast<float>(rope.Positive("attention_factor", implied));

  std::vector<float>& frequencies = spec.rotary.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(trained / (times * 2 * std::numbers::pi)) / std::log(theta);
  };
  double first = pair_that_turns(rope.Positive("beta_fast", 32));
  double last = pair_that_turns(rope.Positive("beta_slow", 1));
  if (rope.Flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  for (int pair = 0; pair < pairs; ++pair) {
    const double slowed =
        std::clamp((pair - first) / (first == last ? 1e-3 : last - first), 0., 1.);
    frequencies[pair] *= static_cast<float>(1 - slowed + slowed / factor);
  }
  spec.max_positions =
      static_cast<int>(std::clamp<double>(trained * factor, spec.max_positions, kMaxPositions));
}

std::vector<float> Frequencies(ModelConfig& config, int rotated, double theta) {
  if (theta <= 1) config.Refuse("rope_theta must be above 1");
  std::vector<float> frequencies;
  for (int index = 0; index < rotated; index += 2) {
    const float exponent = static_cast<float>(index) / static_cast<float>(rotated);
    frequencies.push_back(1 / static_cast<float>(std::pow(theta, exponent)));
  }
  return frequencies;
}

void ReadScaled(ModelConfig& rope, int rotated, double theta, ModelSpec& spec) {
  spec.rotary.frequencies = Frequencies(rope, rotated, theta);
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  if (type == "linear") {
    const auto factor = static_cast<float>(rope.Positive("factor"));
    for (float& frequency : spec.rotary.frequencies) frequency /= factor;
  } else if (type == "yarn") {
    ApplyYarn(rope, theta, spec);
  } else if (type != "default") {
    rope.Refuse(
        absl::StrCat("the rope type '", type, "' is not supported; default, linear and yarn are"));
  }
}

}  // namespace

void ReadRotary(ModelConfig& config, int head_size, double default_theta, double default_share,
                ModelSpec& spec) {
  ModelConfig rope = config.Object(config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double share = rope.Positive("partial_rotary_factor",
                                     config.Positive("partial_rotary_factor", default_share));
  const auto rotated = static_cast<int>(head_size * std::min(share, 1.0));
  if (default_share == 1 && share != 1) {
    config.Refuse("a partial_rotary_factor other than 1 is not supported for this model_type");
  } else if (share > 1 || rotated == 0 || rotated % 2 != 0) {
    config.Refuse("partial_rotary_factor must leave an even part of a head");
  }
  ReadScaled(rope, rotated,
             rope.Positive("rope_theta", config.Positive("rope_theta", default_theta)), spec);
}

void ReadTwoRotaries(ModelConfig& config, int rotated, ModelSpec& spec) {
  if (config.Has("rope_parameters")) config.Refuse("rope_parameters must be given as rope_scaling");
  spec.local_rotary.frequencies = Frequencies(config, rotated, config.Positive("rope_theta", 1e4));
  ModelConfig rope = config.Object("rope_scaling");
  ReadScaled(rope, rotated, config.Positive("compress_rope_theta", 1.6e5), spec);
  spec.rotary.scale = 1;
}

}  // namespace shoal
