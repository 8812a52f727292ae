#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "compress/portable/stock_cache.h"
#include "compress/study.h"
#include "kernels/cpu/descent.h"
#include "runtime/generate.h"
#include "tests/compress/byte_prompts.h"
#include "tests/compress/tiny_run.h"

namespace kvkeep {
namespace {

double squared_distance(std::span<const float> a, std::span<const float> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                               [](double x, double y) { return (x - y) * (x - y); });
}

// The targets come from entries that exist, so the error can fall to zero.
TEST(Descent, MeasuresAsPlainAttentionDoesAndFindsLostEntries) {
  for (const auto& [size, entries] : {std::pair{16, 1}, {48, 17}}) {
    std::minstd_rand random(size);
    const auto numbers = [&](int count, float spread) {
      std::vector<float> drawn(count);
      std::ranges::generate(drawn, [&] { return std::normal_distribution(0.0F, spread)(random); });
      return drawn;
    };
    std::vector<float> keys = numbers(entries * size, 0.3F);
    std::vector<float> values = numbers(entries * size, 1);
    const auto attend = [&, size = size, entries = entries](const cpu::DescentRow& row) {
      double mass = std::exp2(row.rest_log_mass);
      std::vector<float> output(row.rest_output, row.rest_output + size);
      for (int entry = 0; entry < entries; ++entry) {
        const double weight =
            std::exp2(std::inner_product(row.query, row.query + size, &keys[entry * size], 0.0));
        mass += weight;
        for (int i = 0; i < size; ++i)
          output[i] += weight / mass * (values[entry * size + i] - output[i]);
      }
      return output;
    };
    constexpr int kRows = 4 * cpu::kDescentBatch;
    const std::vector<float> inputs = numbers(2 * kRows * size, 1);
    std::vector<std::vector<float>> targets;
    std::vector<cpu::DescentRow> rows;
    for (int i = 0; i < kRows; ++i) {
      rows.push_back({&inputs[2 * i * size], &inputs[(2 * i + 1) * size], i % 5 - 1.0F, nullptr,
                      1.0F + i % 2});
      rows.back().target = targets.emplace_back(attend(rows.back())).data();
    }
    for (std::vector<float>* part : {&keys, &values}) {
      std::ranges::transform(*part, numbers(entries * size, 0.1F), part->begin(), std::plus());
    }
    const auto error = [&] {
      double sum = 0;
      for (int i = 0; i < kRows; ++i)
        sum += rows[i].weight * squared_distance(attend(rows[i]), targets[i]);
      return sum / kRows;
    };

    std::vector<float> whitening = numbers(size * size, 0.02F);
    for (int i = 0; i < size; ++i) whitening[i * size + i] += 1;
    const double before = error();
    EXPECT_NEAR(cpu::descend({size, entries, keys, values, whitening, rows}), before, before / 500);
    std::vector<cpu::DescentRow> rounds;
    for (int round = 0; round < 60; ++round) rounds.insert(rounds.end(), rows.begin(), rows.end());
    cpu::descend({size, entries, keys, values, whitening, rounds, 0.02F, 0.02F});
    EXPECT_LT(error(), before / 100);
  }
}

class Portable : public TinyRun {
 protected:
  static constexpr int kTemplate = 5;

  KvCache under(std::string_view policy, int tokens = 305, int threads = 1) {
    const Ids ids = random_ids(tokens, 1);
    KvCache cache(model_);
    must(prefill(forward_, cache, ids));
    Study study(forward_, ids, kTemplate, byte_prompts(), threads);
    must(must(Policy::parse(policy)).apply(cache, study));
    return cache;
  }

  // The cache that an engine would make of an export.
  KvCache as_stock(const KvCache& cache) {
    const portable::StockCache stock = must(portable::StockCache::of(cache, model_.config));
    KvCache loaded(model_);
    loaded.advance(stock.entries());
    for (int layer = 0; layer < cache.layers(); ++layer) {
      for (int head = 0; head < cache.shape().kv_heads; ++head) {
        const portable::Entries entries = must(stock.head(layer, head));
        loaded.replace(
            layer, head,
            must(portable::upload_entries(*device_, {&entries, 1}, exact_format(cache.shape()))));
      }
    }
    return loaded;
  }

  double distance(const KvCache& a, const KvCache& b) {
    return squared_distance(ask(model_, a), ask(model_, b));
  }
};

TEST_F(Portable, HasOneSpelling) {
  EXPECT_EQ(must(Policy::parse("surgeon:portable,on-policy,keep=.1")).text(),
            "surgeon:keep=0.1,portable");
  EXPECT_FALSE(Policy::parse("surgeon:keep=0.1,portable,published").ok());
  EXPECT_FALSE(Policy::parse("snapkv:keep=0.1,portable").ok());
}

TEST_F(Portable, AnswersTheSameAtThePositionOfItsLength) {
  const KvCache full = under("full");
  const KvCache small = under("surgeon:keep=0.1,portable");
  const KvCache stock = as_stock(small);
  EXPECT_EQ(stock.position(), kTemplate + 30);
  EXPECT_LT(distance(stock, small), distance(small, full) / 100);
  EXPECT_LT(distance(small, full), distance(under("snapkv:keep=0.1"), full));
  EXPECT_EQ(distance(as_stock(under("surgeon:keep=1,portable")), full), 0);
}

TEST_F(Portable, FitsTheShortestContextsAlikeOnAnyThreads) {
  for (const int tokens : {kTemplate + 2, kTemplate + 20}) {
    const KvCache one = as_stock(under("surgeon:entries=1,portable", tokens));
    EXPECT_EQ(one.position(), kTemplate + 1);
    EXPECT_EQ(distance(one, as_stock(under("surgeon:entries=1,portable", tokens, 2))), 0);
  }
}

}  // namespace
}  // namespace kvkeep
