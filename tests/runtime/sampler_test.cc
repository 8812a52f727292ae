#include "runtime/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/base/result_testing.h"

namespace kvkeep {
namespace {

TEST(Argmax, FindsTheFirstOfTheLargestAtAnyLength) {
  std::mt19937 random(1);
  for (const int size : {1, 3, 255, 256, 257, 5000}) {
    for (int round = 0; round < 20; ++round) {
      std::vector<float> logits(size);
      for (float& logit : logits) logit = static_cast<float>(random() % 1000) - 2000;
      EXPECT_EQ(must(argmax(logits)), std::ranges::max_element(logits) - logits.begin());
    }
  }
}

TEST(Argmax, RefusesLogitsThatAreNotFinite) {
  std::vector<float> logits(1000, -INFINITY);
  EXPECT_TRUE(fails_with(argmax(logits), ErrorCode::kInvalid, "not finite"));
  logits[3] = 1;
  EXPECT_EQ(must(argmax(logits)), 3);
  for (const float bad : {NAN, -NAN, INFINITY}) {
    logits[900] = bad;
    EXPECT_TRUE(fails_with(argmax(logits), ErrorCode::kInvalid, "not finite"));
  }
}

const std::vector<float> kLogits = {std::log(0.1F), std::log(0.4F), -INFINITY, std::log(0.2F),
                                    std::log(0.3F)};

std::vector<int32_t> draw(const Sampling& sampling, int count) {
  Sampler sampler = must(Sampler::make(sampling));
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = must(sampler.pick(kLogits));
  return ids;
}

TEST(Sampler, DrawsFromTheRightDistribution) {
  const std::pair<Sampling, std::vector<double>> cases[] = {
      {{}, {0, 1, 0, 0, 0}},
      {{.temperature = 1e-30F}, {0, 1, 0, 0, 0}},
      {{.temperature = 1e-44F, .top_p = 0.9}, {0, 1, 0, 0, 0}},
      {{.temperature = 1e38F}, {0.25, 0.25, 0, 0.25, 0.25}},
      {{.temperature = 1}, {0.1, 0.4, 0, 0.2, 0.3}},
      {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 0, 4 / 30.0, 9 / 30.0}},
      {{.temperature = 1, .top_k = 2}, {0, 4 / 7.0, 0, 0, 3 / 7.0}},
      {{.temperature = 1, .top_p = 0.75}, {0, 4 / 9.0, 0, 2 / 9.0, 3 / 9.0}},
      {{.temperature = 1, .top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 0, 3 / 7.0}},
      {{.temperature = 1, .top_k = 100, .top_p = 0}, {0, 1, 0, 0, 0}},
  };
  for (const auto& [sampling, shares] : cases) {
    const std::vector<int32_t> ids = draw(sampling, 20000);
    for (int id = 0; id < 5; ++id) {
      EXPECT_NEAR(std::ranges::count(ids, id) / 20000.0, shares[id], shares[id] == 0 ? 0 : 0.015)
          << sampling.temperature << " " << sampling.top_k << " " << sampling.top_p;
    }
  }
}

// By the definition: sort all, cut at top-k, and then at top-p.
std::vector<double> chances(const std::vector<float>& logits, const Sampling& sampling) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int id) { return logits[id]; });
  if (sampling.top_k > 0) order.resize(sampling.top_k);
  const auto weight = [&](int id) { return std::exp(double{logits[id]} / sampling.temperature); };
  double total = 0;
  for (const int id : order) total += weight(id);
  std::vector<double> shares(logits.size());
  double held = 0;
  for (const int id : order) {
    held += shares[id] = weight(id);
    if (held >= sampling.top_p * total) break;
  }
  for (double& share : shares) share /= held;
  return shares;
}

TEST(Sampler, FollowsTheDefinitionAcrossALongVocabulary) {
  constexpr int kDraws = 4000;
  std::mt19937 random(1);
  std::vector<float> logits(1301);
  for (float& logit : logits) logit = random() % 7 == 0 ? -INFINITY : random() % 4000 / 1000.0F;
  for (const int id : {0, 255, 256, 700, 1300}) logits[id] = 7 + id / 1000.0F;
  const Sampling cases[] = {{.temperature = 1},
                            {.temperature = 2, .top_p = 0.5},
                            {.temperature = 0.7, .top_p = 0.9},
                            {.temperature = 1, .top_k = 3},
                            {.temperature = 2, .top_k = 40, .top_p = 0.8},
                            {.temperature = 1, .top_k = 1250},
                            {.temperature = 1e30F, .top_k = 1}};
  for (const Sampling& sampling : cases) {
    SCOPED_TRACE(&sampling - cases);
    std::vector<double> excess = chances(logits, sampling);
    const std::vector<double> expected = excess;
    Sampler sampler = must(Sampler::make(sampling));
    for (int i = 0; i < kDraws; ++i) {
      const int32_t id = must(sampler.pick(logits));
      ASSERT_GT(expected[id], 0) << id;
      excess[id] -= 1.0 / kDraws;
    }
    // Kolmogorov and Smirnov's bound, which chance passes once in a thousand.
    double gap = 0;
    for (const double part : excess) ASSERT_LT(std::abs(gap += part), 1.95 / std::sqrt(kDraws));
  }
}

TEST(Sampler, ASeedDecidesTheTokens) {
  EXPECT_EQ(draw({.temperature = 1, .seed = 7}, 50), draw({.temperature = 1, .seed = 7}, 50));
  EXPECT_NE(draw({.temperature = 1, .seed = 7}, 50), draw({.temperature = 1, .seed = 8}, 50));
}

TEST(Sampler, RefusesSettingsOutOfRange) {
  EXPECT_TRUE(fails_with(Sampler::make({.temperature = -1}), ErrorCode::kInvalid, "temperature"));
  EXPECT_TRUE(fails_with(Sampler::make({.temperature = NAN}), ErrorCode::kInvalid, "temperature"));
  EXPECT_TRUE(fails_with(Sampler::make({.top_k = -1}), ErrorCode::kInvalid, "top-k"));
  EXPECT_TRUE(fails_with(Sampler::make({.top_p = 1.5}), ErrorCode::kInvalid, "top-p"));
}

}  // namespace
}  // namespace kvkeep
