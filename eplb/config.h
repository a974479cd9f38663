#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace shoal {

// vLLM's `--eplb-config`. Counts are positive.
struct EplbConfig {
  enum class Policy { kDefault, kDeepSeek, kNone };

  static constexpr int kUsualWindow = 1000;
  static constexpr int kUsualInterval = 3000;

  Policy policy = Policy::kDefault;
  std::optional<int> window_size;
  std::optional<int> step_interval;
  int num_redundant_experts = 0;
  bool use_async = true;
  bool log_balancedness = false;
  int log_balancedness_interval = 1;

  bool has_own_timing() const {
    return policy != Policy::kDeepSeek && !window_size && !step_interval;
  }
  // Whether it may give one worker an expert several times.
  bool repeats_experts() const { return policy == Policy::kDeepSeek; }
  int window() const { return window_size.value_or(kUsualWindow); }
  int interval() const { return step_interval.value_or(kUsualInterval); }
};

inline constexpr std::array<std::string_view, 3> kPolicyNames = {"default", "deepseek", "none"};

constexpr std::string_view NameOf(EplbConfig::Policy policy) {
  return kPolicyNames[static_cast<int>(policy)];
}

}  // namespace shoal
