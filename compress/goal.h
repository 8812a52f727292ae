// What `compress` is asked for: a given policy, a size, or the smallest cache that is good enough.
// docs/policies.md has the rules, and the measurements behind the limits.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compress/policy.h"
#include "compress/study.h"

namespace kvkeep {

inline constexpr std::string_view kAutoPolicy = "auto";
inline constexpr int kProbeAnswerTokens = 24;

struct Goal {
  std::string policy{kAutoPolicy};
  double max_kl = 0.02;  // For `auto`.
  double ratio = 0;      // If not 0, `auto` aims at this share of the 16-bit cache instead.

  bool chooses() const { return policy == kAutoPolicy; }

  // What a cache of `tokens` tokens will take: an estimate, if the policy is yet to be chosen.
  Result<size_t> predict_bytes(const ModelConfig& config, int tokens) const;
  // About what calibration holds at its peak, or 0 if nothing will be compacted.
  size_t calibration_bytes(const ModelConfig& config, int tokens) const;
};

struct Reached {
  std::string policy;
  double kl = 0;
};

// Brings `cache`, a 16-bit prefill of the study's tokens, to the goal. `kl` is measured over the
// answers to `questions`. The `shared_bytes` of the study's exact tokens don't count in a ratio.
Result<Reached> reach_goal(const Goal& goal, KvCache& cache, Study& study,
                           std::span<const std::vector<int32_t>> questions, size_t shared_bytes,
                           const Progress& progress);

}  // namespace kvkeep
