#include <algorithm>
#include <cmath>

#include "compress/compact/budgets.h"
#include "compress/compact/calibration.h"
#include "compress/compact/host_segment.h"
#include "compress/quant/model_calibration.h"
#include "compress/speed.h"
#include "compress/study.h"
#include "runtime/generate.h"
#include "tests/compress/byte_prompts.h"
#include "tests/compress/tiny_run.h"

namespace kvkeep {
namespace {

using compact::HostSegment;

constexpr int kTemplate = 5;
constexpr const char* kMethods[] = {"streaming", "snapkv", "h2o", "kvzip", "am", "surgeon"};

struct Prefilled {
  Prefilled(Forward& forward, const Ids& ids, int exact = kTemplate, int threads = 1)
      : full(forward.model()), study(forward, ids, exact, byte_prompts(), threads) {
    must(prefill(forward, full, ids));
  }

  KvCache under(std::string_view policy) {
    KvCache cache = full.share();
    must(must(Policy::parse(policy)).apply(cache, study));
    return cache;
  }

  KvCache full;
  Study study;
};

int count_entries(const KvCache& cache) {
  int entries = 0;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      for (const Segment& segment : cache.segments(layer, head)) entries += segment.view.entries;
    }
  }
  return entries;
}

class Compaction : public TinyRun {
 protected:
  static constexpr int kHeads = 6;

  // The mean squared error of the logits of `ids`: by default, other tokens than the fit saw.
  double error(const KvCache& cache, const KvCache& full, const Ids& ids = random_ids(40, 2)) {
    const auto logits = [&](const KvCache& context) {
      KvCache shared = context.share();
      return feed(forward_, shared, ids, ids.size());
    };
    const std::vector<float> ours = logits(cache);
    const std::vector<float> exact = logits(full);
    double sum = 0;
    for (size_t i = 0; i < ours.size(); ++i) sum += std::pow(ours[i] - exact[i], 2);
    return sum / ours.size();
  }
};

TEST(CompactionText, HasOneSpelling) {
  for (const auto& [typed, spelt] : {
           std::pair{"surgeon:keep=0.050+quant:k4v4", "surgeon:keep=0.05+quant:k4v4"},
           {"full+kvzip:entries=64", "kvzip:entries=64"},
           {"surgeon:queries=quotes,keep=1", "surgeon:keep=1"},
           {"surgeon:on-policy,published,keep=.5", "surgeon:keep=0.5,published"},
           {"surgeon:without=values,entries=8,queries=repeat",
            "surgeon:entries=8,queries=repeat,without=values"},
       }) {
    EXPECT_EQ(must(Policy::parse(typed)).text(), spelt);
    EXPECT_EQ(must(Policy::parse(spelt)).text(), spelt);
  }
}

TEST(CompactionText, IsRefusedWithTheValidForms) {
  for (const char* text :
       {"surgeon:keep=0", "surgeon:keep=2", "surgeon:keep=-0.1", "surgeon:keep=nan", "surgeon",
        "surgeon:keep=5%", "surgeon:entries=0", "surgeon:entries=1.5", "sturgeon:keep=0.1",
        "surgeon:keep=0.1,entries=4", "surgeon:keep=0.1,", "surgeon:keep=0.1,queries=none",
        "h2o:keep=0.1,published", "quant:k4v4+surgeon:keep=0.1", "am:keep=0.1+h2o:keep=0.1"}) {
    EXPECT_TRUE(fails_with(Policy::parse(text), ErrorCode::kInvalid, "keep=S with 0 < S <= 1"))
        << text;
  }
}

// Two layers of one head, of which the second is worth ten times as much.
TEST(Pace, SavesForLaterLayersAsForecastUntilItKnowsThem) {
  const auto first_layer_gets = [](double forecast_worth, bool waits) {
    compact::Pace pace({{forecast_worth, 48, 1}}, 2, 64, 64);
    pace.add({std::vector(64, 1.0)});
    if (waits) pace.add({std::vector(64, 10.0)});
    const int first = pace.buy().front();
    if (!waits) pace.add({std::vector(64, 10.0)});
    EXPECT_EQ(first + pace.buy().front(), 64);
    return first;
  };
  EXPECT_EQ(first_layer_gets(0.1, false), 64);
  EXPECT_EQ(first_layer_gets(10, false), 0);
  EXPECT_EQ(first_layer_gets(0.1, true), 0);
}

TEST(Footprint, GrowsWithNeitherDepthNorLength) {
  for (const auto& [hidden, shape] : {std::pair{576, HeadShape{9, 3, 64}},
                                      {2048, HeadShape{16, 8, 128}},
                                      {4096, HeadShape{32, 8, 128}}}) {
    ModelConfig config;
    config.layers = 80;
    config.hidden_size = hidden;
    config.heads = shape;
    const int entries = compact::max_block_entries(shape);
    EXPECT_LE(compact::footprint(config, entries, 100'000).bytes, 200'000'000);
  }
}

TEST_F(Compaction, KeepsTheBudgetThePositionAndTheTemplate) {
  Prefilled context(forward_, random_ids(kTemplate + 320, 1));
  for (const char* method : kMethods) {
    for (const char* size : {"keep=0.1", "entries=32+quant:k4v2"}) {
      SCOPED_TRACE(fmt::format("{}:{}", method, size));
      const KvCache cache = context.under(fmt::format("{}:{}", method, size));
      EXPECT_EQ(count_entries(cache), kHeads * (kTemplate + 32));
      EXPECT_EQ(cache.position(), context.full.position());
      EXPECT_EQ(outline(cache).substr(0, 4), "5x16");
      EXPECT_TRUE(std::isfinite(error(cache, context.full)));
    }
  }
  EXPECT_EQ(context.under("surgeon:keep=1").bytes(), context.full.bytes());
  EXPECT_EQ(context.under("h2o:entries=9999").bytes(), context.full.bytes());
}

TEST_F(Compaction, RefittingFollowsTheFullCacheMoreCloselyThanEvicting) {
  Prefilled context(forward_, random_ids(300, 1));
  const auto loss = [&](const char* policy) { return error(context.under(policy), context.full); };
  const double surgeon = loss("surgeon:keep=0.3");
  EXPECT_LT(surgeon, 0.5 * loss("kvzip:keep=0.3"));
  EXPECT_LT(surgeon, loss("surgeon:keep=0.3,without=values"));
  EXPECT_LT(surgeon, loss("surgeon:keep=0.3,without=biases"));
  EXPECT_LT(loss("surgeon:keep=0.3,on-policy"), 1.2 * surgeon);
  EXPECT_LT(loss("surgeon:keep=0.3,published"), loss("kvzip:keep=0.3"));
  EXPECT_LT(loss("surgeon:keep=0.3+quant:k8v8"), 1.05 * surgeon);
}

// It moves the errors away from queries like the fit's own, which quote the context.
TEST_F(Compaction, RoundingInsideTheFitBeatsRoundingAfterIt) {
  double inside = 0, after = 0;
  for (int seed = 1; seed <= 6; ++seed) {
    Prefilled context(forward_, random_ids(300, seed));
    const Ids quote = random_ids(128, seed);
    inside += error(context.under("surgeon:keep=0.3+quant:k2v2"), context.full, quote);
    after +=
        error(context.under("surgeon:keep=0.3,without=rounding+quant:k2v2"), context.full, quote);
  }
  EXPECT_LT(inside, after);
}

TEST_F(Compaction, EachHeadIsRoundedToItsOwnWidthsAndNeedsNoBasis) {
  set_neutral_calibration(model_);
  const KvCache cache = Prefilled(forward_, random_ids(300, 1))
                            .under("surgeon:keep=0.3,without=budgets+quant:bits=2.5");
  for (int head = 0; head < kHeads; ++head) {
    const SegmentView view = cache.segments(head / 2, head % 2).back().view;
    EXPECT_EQ(view.format.key_bits + view.format.value_bits, 5);
    EXPECT_EQ(view.basis, nullptr);
  }
}

TEST_F(Compaction, NeitherSharedWorkNorThreadsChangeTheResult) {
  Prefilled used(forward_, random_ids(200, 1));
  used.study.keep_samples();
  used.study.foresee({0.1, 0.3});
  used.under("surgeon:keep=0.5");
  for (const char* policy : {"am:keep=0.5", "surgeon:keep=0.4", "h2o:keep=0.1"}) used.under(policy);
  for (const char* policy : {"surgeon:keep=0.2", "surgeon:keep=0.1", "surgeon:keep=0.3+quant:k4v4",
                             "am:keep=0.2", "h2o:keep=0.2"}) {
    Prefilled fresh(forward_, random_ids(200, 1), kTemplate, 3);
    EXPECT_EQ(ask(model_, used.under(policy)), ask(model_, fresh.under(policy))) << policy;
  }
}

TEST_F(Compaction, AChunkKeepsItsSharedPrefix) {
  const Ids ids = random_ids(150, 1);
  KvCache prefix(model_);
  must(prefill(forward_, prefix, std::span(ids).first(20)));
  KvCache chunk = prefix.share();
  must(prefill(forward_, chunk, std::span(ids).subspan(20)));
  Study study(forward_, ids, 20, byte_prompts(), 1);
  must(must(Policy::parse("surgeon:entries=16")).apply(chunk, study));
  EXPECT_EQ(chunk.segments(1, 1).front().view.data, prefix.segments(1, 1).front().view.data);
  EXPECT_EQ(count_entries(chunk), kHeads * (20 + 16));
}

TEST_F(Compaction, ALongContextGoesBlockByBlock) {
  model_.config.window = 4096;
  Prefilled context(forward_, random_ids(kTemplate + 2200, 1));
  const KvCache cache = context.under("surgeon:keep=0.05");
  EXPECT_NEAR(count_entries(cache), kHeads * (kTemplate + 110), 1);
  EXPECT_LT(error(cache, context.full),
            0.5 * error(context.under("kvzip:keep=0.05"), context.full));
}

// Without RoPE, equal tokens have equal keys, and the Gram matrix is singular.
TEST_F(Compaction, DegenerateContextsGiveFiniteCaches) {
  const Buffer zeros = must(device_->allocate(sizeof(float) * model_.config.heads.head_size));
  model_.rope_frequencies = reinterpret_cast<const float*>(zeros.get());
  Ids twice = random_ids(50, 1);
  twice.resize(100);
  std::copy_n(twice.begin(), 50, twice.begin() + 50);
  for (const Ids& ids :
       {Ids(100, 7), twice, random_ids(kTemplate + 1, 1), random_ids(kTemplate, 1)}) {
    Prefilled context(forward_, ids);
    for (const char* policy :
         {"surgeon:keep=0.3+quant:k2v2", "surgeon:keep=1e-9", "am:keep=0.5",
          "surgeon:keep=0.5,published", "snapkv:keep=0.01", "kvzip:keep=0.01"}) {
      EXPECT_TRUE(std::isfinite(error(context.under(policy), context.full))) << policy;
    }
  }
  Prefilled same(forward_, Ids(100, 7));
  EXPECT_LT(error(same.under("surgeon:keep=0.2"), same.full), 1e-3);
}

TEST_F(Compaction, SaysWhatItCannotWorkOn) {
  const Policy policy = must(Policy::parse("surgeon:keep=0.1"));
  Prefilled context(forward_, random_ids(100, 1));
  KvCache tiled = context.under("quant:k4v4");
  EXPECT_TRUE(fails_with(policy.apply(tiled, context.study), ErrorCode::kInvalid, "16-bit"));
  EXPECT_TRUE(fails_with(policy.apply(model_, tiled), ErrorCode::kInvalid, "calibrate"));

  const Progress stop = [](auto...) -> Status { return fail(ErrorCode::kCancelled, "stop"); };
  EXPECT_TRUE(fails_with(policy.apply(context.full, context.study, stop), ErrorCode::kCancelled));
  EXPECT_EQ(count_entries(context.full), kHeads * 100);

  const std::vector<uint16_t> nan(64, 0x7FC0);
  must(
      device_->upload(std::as_bytes(std::span(nan)), context.full.segments(1, 0).back().view.data));
  EXPECT_TRUE(
      fails_with(policy.apply(context.full, context.study), ErrorCode::kInvalid, "not finite"));

  Prefilled brimming(forward_, random_ids(1020, 1));
  EXPECT_TRUE(
      fails_with(policy.apply(brimming.full, brimming.study), ErrorCode::kInvalid, "window"));
}

TEST_F(Compaction, BenchmarksGetACacheOfThePredictedSize) {
  const Policy policy = must(Policy::parse("surgeon:keep=0.02+quant:k4v4"));
  const KvCache cache = must(random_cache(model_, policy, 8192));
  EXPECT_EQ(outline(cache), "164x4");
  EXPECT_EQ(cache.bytes(), policy.predict_bytes(model_.config, 8192));
}

// Near-ties at the cut may fall either way, since our entries are bf16 and the peer's are not.
TEST_F(Compaction, BaselinesKeepWhatKvpressKeeps) {
  const JsonValue expected =
      must(JsonValue::read(KVKEEP_SOURCE_DIR "/tests/compress/data/kvpress.json"));
  const TinyModel files("llama", DataType::kF32);
  const Model model = files.load(*device_);
  Forward forward(model, 100);
  const std::vector<int64_t> ids = expected["ids"].integers(0, 100);
  Prefilled context(forward, {ids.begin(), ids.end()}, 0);
  const auto entry_bytes = [&](const KvCache& cache, int head) {
    const SegmentView view = cache.segments(head / 4, head % 4).front().view;
    const HostSegment segment = must(HostSegment::download(*device_, view));
    std::vector<std::vector<std::byte>> entries;
    for (int entry = 0; entry < view.entries; ++entry) {
      const HostSegment one = segment.gather({&entry, 1});
      entries.emplace_back(one.bytes().begin(), one.bytes().end());
    }
    return entries;
  };
  for (const char* method : {"streaming", "snapkv", "h2o", "kvzip"}) {
    const KvCache cache = context.under(fmt::format("{}:keep=0.375", method));
    int same = 0;
    for (int head = 0; head < 8; ++head) {
      const auto all = entry_bytes(context.full, head);
      const auto kept = entry_bytes(cache, head);
      for (const int64_t entry : expected[method].items().at(head).integers(0, 239)) {
        same += std::ranges::count(kept, all[entry]);
      }
    }
    RecordProperty(method, same);
    EXPECT_EQ(count_entries(cache), 720) << method;
    EXPECT_GE(same, 713) << method;
  }
}

}  // namespace
}  // namespace kvkeep
