#include <algorithm>
#include <vector>

#include "runtime/generate.h"
#include "runtime/kv_cache.h"
#include "tests/base/result_testing.h"
#include "tests/kernels/suite/device_test.h"
#include "tests/runtime/support/logits.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {
namespace {

struct Rig {
  explicit Rig(Device& device) : model(files.load(device)) {}

  KvCache prefilled(const Ids& ids, int position = 0) {
    KvCache cache(model);
    cache.advance(position);
    feed(forward, cache, ids, 0);
    return cache;
  }

  // Leaves the cache as it is.
  std::vector<float> ask(const KvCache& cache) {
    KvCache shared = cache.share();
    return feed(forward, shared, random_ids(5, 99), 5);
  }

  TinyModel files{"llama3", DataType::kF32};
  Model model;
  Forward forward{model};
};

TEST_P(DeviceTest, SharedCachesCopyNothingAndGoTheirOwnWays) {
  Rig rig(device());
  KvCache parent = rig.prefilled(random_ids(101, 1));
  KvCache child = parent.share();
  EXPECT_EQ(child.segments(1, 1).front().view.data, parent.segments(1, 1).front().view.data);
  const std::vector<float> before = rig.ask(child);

  // The parent writes into the tile that they share, outgrows it, and is dropped.
  for (const int32_t id : random_ids(40, 2)) feed(rig.forward, parent, {&id, 1});
  EXPECT_EQ(rig.ask(child), before);
  const std::vector<float> parent_before = rig.ask(parent);
  KvCache grandchild = child.share();
  feed(rig.forward, grandchild, random_ids(9, 3));
  EXPECT_EQ(rig.ask(parent), parent_before);
  parent = KvCache(rig.model);
  EXPECT_EQ(rig.ask(child), before);
  EXPECT_EQ(child.position(), 101);
}

TEST_P(DeviceTest, AMovedSegmentEqualsOnePrefilledThere) {
  Rig rig(device());
  const Ids ids = random_ids(150, 4);
  KvCache moved = rig.prefilled(random_ids(37, 5));
  KvCache in_place = moved.share();
  moved.append(rig.prefilled(ids));
  const KvCache there = rig.prefilled(ids, 37);
  for (int layer = 0; layer < there.layers(); ++layer) {
    for (int head = 0; head < there.shape().kv_heads; ++head) {
      in_place.replace(
          layer, head,
          std::vector{in_place.segments(layer, head)[0], there.segments(layer, head)[0]});
    }
  }
  in_place.advance(150);
  EXPECT_EQ(moved.position(), 187);
  EXPECT_LT(largest_difference(rig.ask(moved), rig.ask(in_place)), 2 * kRounding);

  // Offsets add up, and only distances count.
  KvCache later(rig.model);
  later.advance(500);
  later.append(moved);
  EXPECT_EQ(later.segments(0, 0)[1].view.position_offset, 537);
  EXPECT_LT(largest_difference(rig.ask(later), rig.ask(in_place)), 2 * kRounding);
}

TEST_P(DeviceTest, HeadsMayDifferInLengthAndPositionStays) {
  Rig rig(device());
  const KvCache full = rig.prefilled(random_ids(200, 6));
  const auto with_pieces = [&](const std::vector<std::pair<int, int>>& runs) {
    KvCache cache = full.share();
    const SegmentView source = cache.segments(1, 0).front().view;
    std::vector<Piece> pieces;
    pieces.reserve(runs.size());
    for (const auto& [first, entries] : runs)
      pieces.push_back({source, first, entries, source.format});
    cache.replace(1, 0, must(repack_pieces(device(), pieces)));
    return cache;
  };
  const std::vector<float> expected = rig.ask(full);
  EXPECT_LT(largest_difference(rig.ask(with_pieces({{131, 69}, {0, 1}, {1, 130}})), expected),
            kRounding);

  const KvCache emptied = with_pieces({});
  const float change = largest_difference(rig.ask(emptied), expected);
  EXPECT_TRUE(change > 4 * kRounding && change < 100) << change;
  EXPECT_EQ(emptied.position(), 200);
  EXPECT_EQ(emptied.bytes(), full.bytes() / 6 * 5);
}

TEST_P(DeviceTest, SealedTilesStandInForTheirEntries) {
  Rig rig(device());
  const Ids ids = random_ids(400, 7);
  const auto decode = [&](const Sealer& sealer) {
    KvCache cache(rig.model);
    for (const int32_t id : ids) feed(rig.forward, cache, {&id, 1}, 1, sealer);
    return cache;
  };
  const KvCache exact = decode({});
  for (const int8_t bits : {16, 8}) {
    const SegmentFormat format = bits == 16 ? SegmentFormat{64} : quantized({64}, bits, bits);
    int calls = 0;
    const KvCache sealed = decode([&](KvCache& cache, int layer) {
      ++calls;
      const auto tile = [&](int head) {
        return Piece{cache.segments(layer, head).back().view, 0, kTileSlots, format};
      };
      return cache.seal(layer, must(repack_pieces(device(), std::vector{tile(0), tile(1)})));
    });
    EXPECT_EQ(calls, 3 * sealed.layers());
    EXPECT_EQ(sealed.open_entries(0), 16);
    EXPECT_EQ(sealed.bytes(), 6 * true_bytes(format, 384) + full_cache_bytes(rig.model.config, 16));
    EXPECT_LT(largest_difference(rig.ask(sealed), rig.ask(exact)), bits == 16 ? kRounding : 0.3F);
  }
}

TEST_P(DeviceTest, GenerationFollowsTheLogitsAndStopsForEachReason) {
  Rig rig(device());
  const Ids prompt = random_ids(20, 8);
  Ids streamed;
  GenerateOptions options{.max_tokens = 12, .on_token = [&](int32_t id) {
                            streamed.push_back(id);
                            return Status();
                          }};
  KvCache cache(rig.model);
  const Generation free = must(generate(rig.forward, cache, prompt, options));
  EXPECT_EQ(free.reason, StopReason::kMaxTokens);
  EXPECT_EQ(free.ids, streamed);
  EXPECT_EQ(cache.position(), 31);

  KvCache by_hand(rig.model);
  std::vector<float> logits = feed(rig.forward, by_hand, prompt);
  ASSERT_EQ(free.ids.size(), 12);
  for (const int32_t id : free.ids) {
    EXPECT_EQ(id, must(argmax(logits)));
    logits = feed(rig.forward, by_hand, {&id, 1});
  }

  options.stop_ids = {free.ids[5]};
  cache = KvCache(rig.model);
  const Generation stopped = must(generate(rig.forward, cache, prompt, options));
  EXPECT_EQ(stopped.reason, StopReason::kStopToken);
  EXPECT_EQ(stopped.ids, Ids(free.ids.begin(), std::ranges::find(free.ids, free.ids[5])));

  cache = KvCache(rig.model);
  cache.advance(1001);
  const Generation cut = must(generate(rig.forward, cache, prompt, {.max_tokens = 12}));
  EXPECT_EQ(cut.reason, StopReason::kWindow);
  EXPECT_EQ(cut.ids.size(), 4);
}

TEST_P(DeviceTest, PrefillReportsProgressStopsWhenAskedAndKeepsToTheWindow) {
  Rig rig(device());
  Forward forward(rig.model, 64);
  KvCache cache(rig.model);
  std::vector<int64_t> reports;
  const Progress cancel = [&](std::string_view, int64_t done, int64_t total) -> Status {
    EXPECT_EQ(total, 300);
    reports.push_back(done);
    if (done > 100) return fail(ErrorCode::kCancelled, "interrupted");
    return {};
  };
  EXPECT_TRUE(
      fails_with(prefill(forward, cache, random_ids(300, 9), cancel), ErrorCode::kCancelled));
  EXPECT_EQ(reports, (std::vector<int64_t>{0, 64, 128}));
  EXPECT_EQ(cache.position(), 128);

  EXPECT_TRUE(fails_with(prefill(forward, cache, random_ids(897, 9)), ErrorCode::kInvalid,
                         "1025 tokens don't fit in the model's window of 1024"));
  EXPECT_TRUE(fails_with(prefill(forward, cache, {}), ErrorCode::kInvalid, "empty"));
  EXPECT_TRUE(prefill(forward, cache, random_ids(896, 9)).ok());
}

}  // namespace
}  // namespace kvkeep
