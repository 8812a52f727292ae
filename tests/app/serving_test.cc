#include <algorithm>
#include <random>

#include "app/completion.h"
#include "app/engine.h"
#include "app/serving/shelf.h"
#include "tests/base/result_testing.h"
#include "tests/runtime/suite/recording_device.h"
#include "tests/runtime/support/logits.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {
namespace {

class TinyServing : public testing::Test {
 protected:
  static OpenDevice cpu() { return must(open_device({DeviceKind::kCpu})); }

  Footing nothing() const { return {&model, "", KvCache(model)}; }

  // As a request does. Gives the logits after `ids`, and how many of them it reused.
  std::pair<std::vector<float>, size_t> converse(Shelf& shelf, const Ids& ids) {
    Footing footing = nothing();
    const size_t reused = shelf.resume(footing, ids);
    std::vector<float> logits = feed(forward, footing.cache, std::span(ids).subspan(reused));
    must(shelf.remember(std::move(footing), ids, ids.size(), reused));
    return {logits, reused};
  }

  TinyModel files{"llama3", DataType::kF32};
  Engine engine = must(Engine::load(cpu(), files.path()));
  const Model& model = engine.model();
  Forward forward{model, 32};
};

TEST_F(TinyServing, GeneratorsThatComeAndGoInOneBatchWriteWhatEachWouldAlone) {
  KvCache context(model);
  feed(forward, context, random_ids(150, 1), 0);
  std::vector<KvCache> caches;
  std::vector<Generator> generators;
  std::vector<Ids> alone;
  caches.reserve(6);
  for (int i = 0; i < 6; ++i) {
    const Ids prompt = random_ids(1 + 17 * i, i);
    GenerateOptions options{.max_tokens = 9 - i};
    KvCache own = context.share();
    alone.push_back(must(generate(forward, own, prompt, options)).ids);
    if (i == 2) options.on_token = [](int32_t) -> Status { return fail(ErrorCode::kIo, "full"); };
    KvCache& cache = caches.emplace_back(context.share());
    generators.push_back(must(Generator::start(model.config, cache, prompt, options)));
  }
  for (size_t joined = 1; !std::ranges::all_of(generators, &Generator::ended); ++joined) {
    std::vector<Generator*> batch;
    for (Generator& generator : std::span(generators).first(std::min<size_t>(joined, 6))) {
      if (!generator.ended()) batch.push_back(&generator);
    }
    Generator::step(forward, batch);
  }
  EXPECT_TRUE(fails_with(generators[2].result(), ErrorCode::kIo, "full"));
  for (const int i : {0, 1, 3, 4, 5}) EXPECT_EQ(must(generators[i].result()).ids, alone[i]) << i;
}

TEST_F(TinyServing, ASealerThatFailsEndsItsOwnGeneratorAlone) {
  const Ids prompt = random_ids(kTileSlots, 1);
  const Sealer broken = [](KvCache&, int) -> Status { return fail(ErrorCode::kIo, "no tiles"); };
  std::array caches{KvCache(model), KvCache(model), KvCache(model)};
  Generator sound = must(Generator::start(model.config, caches[0], prompt, {.max_tokens = 40}));
  Generator failing =
      must(Generator::start(model.config, caches[1], prompt, {.max_tokens = 2, .sealer = broken}));
  while (!failing.ended()) Generator::step(forward, std::array{&sound, &failing});
  EXPECT_TRUE(fails_with(failing.result(), ErrorCode::kIo, "no tiles"));
  ASSERT_FALSE(sound.ended());
  while (!sound.ended()) Generator::step(forward, std::array{&sound});
  EXPECT_EQ(must(sound.result()).ids,
            must(generate(forward, caches[2], prompt, {.max_tokens = 40})).ids);
}

TEST_F(TinyServing, AResumedConversationGivesTheLogitsOfAFreshOneWithinTheLimit) {
  const uint64_t limit = full_cache_bytes(model.config, 900);
  Shelf shelf(limit);
  std::mt19937 random(1);
  std::vector<Ids> asked = {{}};
  size_t all_reused = 0;
  for (int round = 0; round < 60; ++round) {
    Ids ids = asked[asked.size() - 1 - random() % std::min<size_t>(asked.size(), 6)];
    if (random() % 2 == 0) ids.resize(random() % (ids.size() + 1));
    std::ranges::copy(random_ids(1 + random() % 70, round), std::back_inserter(ids));
    asked.push_back(ids);
    const auto [logits, reused] = converse(shelf, ids);
    KvCache fresh(model);
    ASSERT_LT(largest_difference(logits, feed(forward, fresh, ids)), kRounding) << round;
    ASSERT_LE(shelf.bytes(), limit);
    all_reused += reused;
  }
  EXPECT_GT(all_reused, 1000);
  shelf.forget(model);
  EXPECT_EQ(shelf.bytes(), 0);
}

TEST_F(TinyServing, TheShelfDropsWhatWasUsedLongestAgoUnlessItIsHeld) {
  KvCache cache(model);
  feed(forward, cache, random_ids(16, 1), 0);
  Shelf shelf(3 * cache.bytes());
  const ShelfHold held = shelf.add(model, "held", cache.share());
  for (const char* key : {"used", "idle"}) shelf.add(model, key, cache.share());
  shelf.find(model, "used");
  shelf.add(model, "new", cache.share());
  EXPECT_EQ(shelf.find(model, "idle"), nullptr);
  EXPECT_NE(shelf.find(model, "used"), nullptr);
  EXPECT_FALSE(shelf.make_room(3 * cache.bytes()));
  EXPECT_EQ(shelf.find(model, "held"), held);
  EXPECT_EQ(shelf.bytes(), cache.bytes());
}

TEST(Transcript, EndsBeforeTheFirstStopTextAndNeverSendsAPartOfIt) {
  const Tokenizer tokenizer =
      must(Tokenizer::load(KVKEEP_SOURCE_DIR "/tests/runtime/text/data/qwen"));
  std::mt19937 random(1);
  const auto text_of = [&](size_t length) {
    std::string text;
    while (length-- > 0) text += std::array{"a", "the", " ", "\n", "é", "🙂"}[random() % 6];
    return text;
  };
  for (int round = 0; round < 500; ++round) {
    const std::vector<std::string> stops = {text_of(2), text_of(3)};
    std::string sent;
    const auto send = [&](std::string_view piece) {
      sent += piece;
      return Status();
    };
    Transcript transcript(tokenizer, {.on_text = send, .stop_texts = stops});
    const GenerateOptions options = transcript.attach({});
    Ids ids;
    std::string expected;
    for (const int32_t id : must(tokenizer.encode(text_of(20)))) {
      ids.push_back(id);
      must(options.on_token(id));
      expected = tokenizer.decode(ids);
      const size_t stop = std::min(expected.find(stops[0]), expected.find(stops[1]));
      ASSERT_EQ(options.has_stop_text(), stop != expected.npos);
      expected = expected.substr(0, stop);
      if (options.has_stop_text()) break;
    }
    ASSERT_EQ(must(transcript.finish({})).text, expected);
    ASSERT_EQ(sent, expected);
  }
}

// Checks at its end that no buffer of its own is left.
class StrictDevice final : public RecordingDevice {
 public:
  using RecordingDevice::RecordingDevice;
  ~StrictDevice() override { EXPECT_TRUE(std::ranges::all_of(given_, &Given::expired)); }

  Result<Buffer> allocate(size_t bytes) override {
    KV_ASSIGN(const Buffer buffer, RecordingDevice::allocate(bytes));
    given_.push_back(buffer);
    return buffer;
  }

 private:
  using Given = std::weak_ptr<std::byte>;
  std::vector<Given> given_;
};

TEST_F(TinyServing, AnEngineThatIsAssignedToDropsItsBuffersBeforeItsDevice) {
  OpenDevice strict = cpu();
  strict.device = std::make_unique<StrictDevice>(engine.device());
  Engine replaced = must(Engine::load(std::move(strict), files.path()));
  const auto logits = [&] {
    KvCache cache(replaced.model());
    return feed(replaced.forward(), cache, random_ids(3, 1));
  };
  const std::vector<float> before = logits();
  replaced = must(Engine::load(cpu(), files.path()));
  EXPECT_EQ(logits(), before);
}

}  // namespace
}  // namespace kvkeep
