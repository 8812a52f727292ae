#include "runtime/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <optional>

namespace kvkeep {
namespace {

// The vocabulary is searched and summed in blocks, most of which need no closer look.
constexpr size_t kBlock = 64;

constexpr auto kHeavier = [](const auto& a, const auto& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
};

std::span<const float> block_at(std::span<const float> values, size_t start) {
  return values.subspan(start, std::min(kBlock, values.size() - start));
}

// True for NaN too. Compilers turn this into SIMD on every target, which they don't for a maximum.
bool any_above(std::span<const float> logits, float bar) {
  int above = 0;
  for (const float logit : logits) above |= logit <= bar ? 0 : -1;
  return above != 0;
}

Error not_finite() { return fail(ErrorCode::kInvalid, "the model's logits are not finite"); }

// Finds the `most` highest of the values above `bar`, the highest first.
void find_highest(std::span<const float> values, float bar, size_t most, auto& found) {
  found.clear();
  const auto keep_most = [&] {
    std::ranges::nth_element(found, found.begin() + most - 1, kHeavier);
    found.resize(most);
    bar = found.back().weight;
  };
  for (size_t start = 0; start < values.size(); start += kBlock) {
    const std::span<const float> block = block_at(values, start);
    if (!any_above(block, bar)) continue;
    for (size_t i = start; i < start + block.size(); ++i) {
      if (values[i] > bar) found.push_back({values[i], static_cast<int32_t>(i)});
    }
    if (found.size() >= 2 * most) keep_most();
  }
  if (found.size() > most) keep_most();
  std::ranges::sort(found, kHeavier);
}

float sum_of(std::span<const float> block) { return std::reduce(block.begin(), block.end()); }

double total_of(std::span<const float> weights) {
  double total = 0;
  for (size_t start = 0; start < weights.size(); start += kBlock) {
    total += sum_of(block_at(weights, start));
  }
  return total;
}

// The place at which the running sum of the weights passes `mark`, unless rounding keeps it short.
std::optional<int32_t> place_of(std::span<const float> weights, double mark) {
  size_t place = 0;
  for (; place < weights.size(); place += kBlock) {
    const float sum = sum_of(block_at(weights, place));
    if (mark < sum) break;
    mark -= sum;
  }
  for (; place < weights.size(); ++place) {
    mark -= weights[place];
    if (mark < 0) return static_cast<int32_t>(place);
  }
  return std::nullopt;
}

// 2^-x for x from 0 up, to 4 parts in a million, and at least 2^-80, which is too light to be drawn
// but not subnormal. Compilers turn it into SIMD, four times as fast as Eigen's exp().
float half_to_the(float x) {
  constexpr float kRoundingShift = 0x1.8p23F;  // Leaves the nearest integer in a sum's low bits.
  x = std::bit_cast<float>(std::min(std::bit_cast<int32_t>(x), std::bit_cast<int32_t>(80.0F)));
  const float shifted = kRoundingShift - x;
  const float r = (kRoundingShift - shifted - x) * std::numbers::ln2_v<float>;
  const float series =
      1 + r * (1 + r * (0.5F + r * (1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F)))));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series) +
                              (std::bit_cast<uint32_t>(shifted) << 23));
}

// Each token's chance, over the best one's. Valid until this thread's next call: a batch's samplers
// share the memory, which so stays in the processor's cache.
std::span<const float> weigh(std::span<const float> logits, float highest, float temperature) {
  thread_local std::vector<float> weights;
  weights.resize(logits.size());
  const float scale =
      std::min(std::numbers::log2e_v<float> / temperature, std::numeric_limits<float>::max());
  std::ranges::transform(logits, weights.begin(),
                         [=](float logit) { return half_to_the((highest - logit) * scale); });
  return weights;
}

}  // namespace

Result<int32_t> argmax(std::span<const float> logits) {
  int32_t best = 0;
  float highest = -INFINITY;
  for (size_t start = 0; start < logits.size(); start += kBlock) {
    const std::span<const float> block = block_at(logits, start);
    if (!any_above(block, highest)) continue;
    for (size_t i = start; i < start + block.size(); ++i) {
      if (std::isnan(logits[i])) return not_finite();
      if (logits[i] > highest) {
        highest = logits[i];
        best = static_cast<int32_t>(i);
      }
    }
  }
  if (!std::isfinite(highest)) return not_finite();
  return best;
}

Result<Sampler> Sampler::make(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    return fail(ErrorCode::kInvalid, "the temperature must be 0 or more, not {}",
                sampling.temperature);
  }
  if (sampling.top_k < 0) {
    return fail(ErrorCode::kInvalid, "top-k must be 0 or more, not {}", sampling.top_k);
  }
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    return fail(ErrorCode::kInvalid, "top-p must be from 0 to 1, not {}", sampling.top_p);
  }
  return Sampler(sampling);
}

Result<int32_t> Sampler::pick(std::span<const float> logits) {
  KV_ASSIGN(const int32_t best, argmax(logits));
  if (sampling_.temperature == 0) return best;

  // The standard's distributions differ between libraries; its engines don't.
  const double chance = static_cast<double>(random_() >> 11) * 0x1p-53;
  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(logits)) {
    find_highest(logits, -INFINITY, sampling_.top_k, candidates_);
    for (Candidate& candidate : candidates_) {
      candidate.weight = std::exp((candidate.weight - logits[best]) / sampling_.temperature);
    }
  } else {
    const std::span<const float> weights = weigh(logits, logits[best], sampling_.temperature);
    const double total = total_of(weights);
    if (sampling_.top_p == 1) return place_of(weights, chance * total).value_or(best);
    // Those under this bar hold less than 1 - top_p together. They are outside the nucleus, so one
    // last candidate can stand for them all.
    const float bar = 0.99 * (1.0 - sampling_.top_p) * total / weights.size();
    find_highest(weights, bar, weights.size(), candidates_);
    candidates_.push_back({static_cast<float>(total - total_weight()), best});
  }
  if (sampling_.top_p < 1) keep_nucleus();

  double left = chance * total_weight();
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return best;
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  return total;
}

// Keeps the fewest of the first candidates that hold top_p of the weight.
void Sampler::keep_nucleus() {
  const double wanted = sampling_.top_p * total_weight();
  size_t kept = 1;
  for (double sum = candidates_.front().weight; kept < candidates_.size() && sum < wanted; ++kept) {
    sum += candidates_[kept].weight;
  }
  candidates_.resize(kept);
}

}  // namespace kvkeep
