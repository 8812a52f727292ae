#include <cmath>
#include <set>

#include "compress/divergence.h"
#include "compress/speed.h"
#include "runtime/generate.h"
#include "tests/compress/tiny_run.h"

namespace kvkeep {
namespace {

TEST(PolicyText, HasOneSpelling) {
  const std::pair<const char*, const char*> cases[] = {
      {"full", "full"},
      {"quant:k2v8", "quant:k2v8"},
      {"quant:bits=2.50,recent=0", "quant:bits=2.5,recent=0"},
      {"surgeon:keep=0.1+kvarn:k4v2", "surgeon:keep=0.1+kvarn:k4v2"},
      {"oscar:k2v2", "oscar:k2v2"},
      {"full+quant:k4v2", "quant:k4v2"},
      {"quant:k4v4,recent=007,first=0", "quant:k4v4,first=0,recent=7"},
      {"quant:k4v4,first=16", "quant:k4v4"},
  };
  for (const auto& [typed, spelled] : cases) {
    const Policy policy = must(Policy::parse(typed));
    EXPECT_EQ(policy.text(), spelled);
    EXPECT_EQ(policy.lossless(), policy.text() == "full");
  }
}

TEST(PolicyText, AnErrorListsTheValidFormsOnOneLine) {
  for (const char* text : {"",
                           "+",
                           "full+",
                           "full:1",
                           "quant",
                           "quant:",
                           "quant:k5v2",
                           "quant:bits=1.9",
                           "quant:bits=nan",
                           "quant:bits=8.1",
                           "kvarn:k2v4",
                           "oscar:k4v4",
                           "kvarn:k2v2+quant:k4v4",
                           "quant:k4",
                           "quant:k16v16",
                           "quant:v4k4",
                           "quant:k4v2,",
                           "quant:k4v2,first=-1",
                           "quant:k4v2,recent=99999999999",
                           "quant:k4v2,recent=1x",
                           "quant:k4v2+quant:k2v2",
                           "magic:keep=0.5",
                           "a\nb\xff"}) {
    const Result<Policy> policy = Policy::parse(text);
    ASSERT_TRUE(fails_with(policy, ErrorCode::kInvalid, "; quant:kNvM")) << text;
    EXPECT_EQ(policy.error().message.find('\n'), std::string::npos);
  }
}

using PolicyTest = TinyRun;

TEST_F(PolicyTest, KeepsTheFirstAndRecentTokensExact) {
  const char* policy = "quant:k4v2,first=10,recent=50";
  EXPECT_EQ(outline(compressed(policy, 400)), "10x16 340x4 50x16");
  EXPECT_EQ(outline(compressed(policy, 60)), "60x16");
  EXPECT_EQ(outline(compressed("quant:k2v2,first=0,recent=0", 1)), "1x2");

  // The windows are the head's, not each segment's, and tiles aren't quantized twice.
  KvCache joined = compressed("full", 7);
  joined.append(compressed("full", 200));
  joined.append(compressed("quant:k8v8,first=0,recent=20", 100));
  const std::vector<float> before = ask(model_, joined);
  must(must(Policy::parse("quant:k8v8,first=10,recent=110")).apply(model_, joined));
  EXPECT_EQ(outline(joined), "7x16 3x16 187x8 10x16 80x8 20x16");
  EXPECT_LT(largest_difference(ask(model_, joined), before), 0.3);
}

TEST_F(PolicyTest, ABiasedSegmentHasNoExactWindows) {
  KvCache cache(model_);
  const SegmentView compacted{
      .format = {.head_size = 64, .biased = true}, .entries = 20, .slots = 32};
  cache.replace(2, 1, must(allocate_segments(*device_, {&compacted, 1})));
  must(must(Policy::parse("quant:k4v2")).apply(model_, cache));
  EXPECT_EQ(outline(cache), "20x4");
  EXPECT_TRUE(cache.segments(2, 1).front().view.format.biased);
}

TEST_F(PolicyTest, PredictsItsTrueBytes) {
  for (const char* text : {"full", "quant:k2v2", "quant:k8v4", "quant:k4v2,first=3,recent=0"}) {
    for (const int tokens : {1, 16, 81, 145, 273, 500}) {
      EXPECT_EQ(compressed(text, tokens).bytes(),
                must(Policy::parse(text)).predict_bytes(model_.config, tokens))
          << text << " " << tokens;
    }
  }
  // A tile: 128 * 64 * 6 bits of codes, 64 + 128 rows of 4 bytes and as many columns of 2.
  EXPECT_EQ(compressed("quant:k4v2,first=0,recent=0", 256).bytes(), 3 * 2 * 2 * (6144 + 1152));
}

TEST_F(PolicyTest, LetsGoOfTheFullCacheUnlessItIsShared) {
  KvCache cache = compressed("full", 300);
  const std::weak_ptr<std::byte> exact = cache.segments(1, 0).front().memory;
  const std::vector<float> before = ask(model_, cache);
  const Policy policy = must(Policy::parse("quant:k2v2"));

  KvCache shared = cache.share();
  must(policy.apply(model_, shared));
  EXPECT_EQ(ask(model_, cache), before);
  must(policy.apply(model_, cache));
  EXPECT_TRUE(exact.expired());
}

TEST_F(PolicyTest, ANanIsAnErrorThatNamesTheLayer) {
  KvCache cache = compressed("full", 400);
  const uint16_t nan = 0x7fc0;
  must(device_->upload(std::as_bytes(std::span(&nan, 1)),
                       cache.segments(2, 1).front().view.tile_data(1)));
  EXPECT_TRUE(fails_with(must(Policy::parse("quant:k4v4")).apply(model_, cache),
                         ErrorCode::kInvalid, "layer 2: "));
}

TEST_F(PolicyTest, SealsTilesAsGenerationGoesOn) {
  const Policy policy = must(Policy::parse("quant:k4v2,first=10,recent=50"));
  const auto after = [&](KvCache cache, int prompt, int max_tokens) {
    must(generate(forward_, cache, random_ids(prompt, 3),
                  {.max_tokens = max_tokens, .sealer = policy.sealer(model_)}));
    return outline(cache);
  };
  EXPECT_EQ(after(KvCache(model_), 4, 185), "188x16");
  EXPECT_EQ(after(KvCache(model_), 4, 186), "10x16 128x4 51x16");
  EXPECT_EQ(after(KvCache(model_), 320, 150), "10x16 256x4 128x4 75x16");
  EXPECT_EQ(after(compressed(policy.text(), 100), 200, 2), "10x16 40x4 50x16 128x4 73x16");
}

using DivergenceTest = TinyRun;

TEST_F(DivergenceTest, AnswersEqualThoseGeneratedAlone) {
  const KvCache context = compressed("full", 1000);
  const std::vector<Ids> questions = {random_ids(3, 4), random_ids(20, 5), random_ids(1, 6)};
  const auto alone = [&](const Ids& question) {
    KvCache cache = context.share();
    return must(generate(forward_, cache, question, {.max_tokens = 8})).ids;
  };
  const std::vector<Probe> probes = must(answer_greedily(forward_, context, questions, 8, {}));
  for (int i = 0; i < 3; ++i) EXPECT_EQ(probes[i].answer, alone(questions[i]));
  EXPECT_EQ(probes[1].answer.size(), 5) << "it ends at the window";

  const Ids stop = {probes[0].answer[0]};
  EXPECT_EQ(must(answer_greedily(forward_, context, questions, 8, stop))[0].answer, stop);
  EXPECT_TRUE(
      fails_with(answer_greedily(forward_, context, std::vector(1, random_ids(25, 7)), 8, {}),
                 ErrorCode::kInvalid, "1025 tokens"));
}

std::vector<double> softmax(const std::vector<float>& logits) {
  std::vector<double> shares(logits.begin(), logits.end());
  double sum = 0;
  for (double& share : shares) sum += share = std::exp(share);
  for (double& share : shares) share /= sum;
  return shares;
}

TEST_F(DivergenceTest, EqualsTheDefinitionTakenATokenAtATime) {
  const KvCache full = compressed("full", 500);
  const KvCache lossy = compressed("quant:k2v2", 500);
  const std::vector<Probe> probes = {{random_ids(6, 8), random_ids(30, 9)},
                                     {random_ids(1, 10), random_ids(1, 11)},
                                     {random_ids(9, 12), random_ids(9, 13)}};
  double sum = 0;
  for (const Probe& probe : probes) {
    KvCache from = full.share();
    KvCache to = lossy.share();
    Ids next = probe.question;
    for (const int32_t id : probe.answer) {
      const std::vector<double> p = softmax(feed(forward_, from, next));
      const std::vector<double> q = softmax(feed(forward_, to, next));
      for (size_t i = 0; i < p.size(); ++i) sum += p[i] * std::log(p[i] / q[i]);
      next = {id};
    }
  }
  const Reference reference = must(Reference::record(forward_, full, probes));
  EXPECT_NEAR(must(reference.divergence(forward_, lossy)), sum / 40, 0.03 * sum / 40);
  EXPECT_EQ(must(reference.divergence(forward_, full)), 0);
  EXPECT_LT(must(reference.divergence(forward_, compressed("quant:k8v8", 500))), sum / 40 / 30);
}

using SpeedTest = TinyRun;

TEST_F(SpeedTest, ARandomCacheIsShapedAsARealOneInDistinctMemory) {
  for (const char* text : {"full", "quant:k4v2"}) {
    const Policy policy = must(Policy::parse(text));
    const KvCache cache = must(random_cache(model_, policy, 700));
    EXPECT_EQ(cache.position(), 700);
    EXPECT_EQ(outline(cache), outline(compressed(text, 700)));
    EXPECT_EQ(cache.bytes(), policy.predict_bytes(model_.config, 700));
    std::set<const std::byte*> places;
    for (int i = 0; i < 6; ++i) places.insert(cache.segments(i / 2, i % 2).back().view.data);
    EXPECT_EQ(places.size(), 6);
  }
}

TEST_F(SpeedTest, TheLoopsRunAtAnyDepthAndRefuseNonsense) {
  const Policy policy = must(Policy::parse("quant:k4v2"));
  for (const int depth : {0, 2000}) {
    const KvCache cache = must(random_cache(model_, policy, depth));
    EXPECT_GT(must(time_decode(forward_, cache, policy, 300, 2)), 0);
    EXPECT_TRUE(fails_with(time_decode(forward_, cache, policy, 0), ErrorCode::kInvalid, "steps"));
  }
  EXPECT_GT(must(time_prefill(forward_, 600)), 0);
  EXPECT_TRUE(fails_with(time_prefill(forward_, 1025), ErrorCode::kInvalid, "window"));
  EXPECT_TRUE(fails_with(random_cache(model_, policy, -1), ErrorCode::kInvalid, "depth"));
}

}  // namespace
}  // namespace kvkeep
