#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

#include "tests/kernels/sampler.h"
#include "tests/kernels/suite/device_test.h"

namespace kvkeep {
namespace {

using reference::Vector;

struct Sequence {
  int tokens = 1;
  int earlier_entries = 0;  // Of KV head 0. Each later head has one more.
  int first_position = 0;
};

struct AppendCase {
  HeadShape shape;
  std::vector<Sequence> sequences;
  bool normed = false;
  float rope_gain = 1;
  double spread = 1;
};

constexpr float kEpsilon = 1e-2F;  // Large enough to show if it is left out.

// Whether each element is within `relative` of its expected value, give or take fp32's rounding.
testing::AssertionResult near(const Vector& got, const Vector& expected, double relative) {
  const double floor = 2e-6 * reference::norm(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) <= relative * std::abs(expected[i]) + floor)) {
      return testing::AssertionFailure()
             << "channel " << i << " is " << got[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

class AppendScene {
 public:
  AppendScene(DeviceTest& test, const AppendCase& inputs)
      : test_(test),
        inputs_(inputs),
        shape_(inputs.shape),
        frequencies_(reference::rope_frequencies(shape_.head_size)),
        query_weight_(floats(shape_.head_size, 1)),
        key_weight_(floats(shape_.head_size, 1)) {
    for (const Sequence& sequence : inputs.sequences) {
      for (int kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) add_head(sequence, kv_head);
      tokens_ += sequence.tokens;
    }
    before_ = floats(tokens_ * shape_.qkv_width(), inputs.spread);
  }

  void check() {
    Append append{{shape_, tokens_, test_.upload(before_), test_.upload(frequencies_), heads_}};
    append.rope_gain = inputs_.rope_gain;
    if (inputs_.normed) {
      append.query_norm = {test_.upload(query_weight_), kEpsilon};
      append.key_norm = {test_.upload(key_weight_), kEpsilon};
    }
    test_.device().append(append);
    after_ = test_.download(append.batch.qkv, before_.size());
    for (size_t index = 0; index < heads_.size(); ++index) {
      SCOPED_TRACE(index);
      check_head(heads_[index], segments_[index]);
    }
  }

 private:
  std::vector<float> floats(int count, double spread) {
    const Vector values = sampler_.vector(count, spread);
    return {values.begin(), values.end()};
  }

  void add_head(const Sequence& sequence, int kv_head) {
    const int count = sequence.earlier_entries + kv_head + sequence.tokens;
    const int size = shape_.head_size;
    const SegmentFormat format{static_cast<int16_t>(size)};
    const auto& segment = segments_.emplace_back(
        reference::encode({sampler_.rows(count, size), sampler_.rows(count, size)}, format,
                          round_up(count + 5, kSlotStep)));
    // Only the last segment is written, so the first needs no memory.
    const auto& views = views_.emplace_back(std::vector<SegmentView>{
        {.format = {format.head_size, 4, 2}}, segment.at(test_.upload(segment.bytes))});
    heads_.push_back({kv_head, tokens_, sequence.tokens, sequence.first_position, views});
  }

  // `slot` counts query heads, then key heads, then value heads.
  Vector head_of(const std::vector<float>& qkv, int token, int slot) const {
    const float* start = &qkv[token * shape_.qkv_width() + slot * shape_.head_size];
    return {start, start + shape_.head_size};
  }

  Vector expect(int token, int slot, int position, const std::vector<float>& weight) const {
    Vector head = head_of(before_, token, slot);
    const double spread = std::sqrt(reference::dot(head, head) / head.size() + kEpsilon);
    for (size_t i = 0; i < head.size(); ++i) {
      head[i] *= inputs_.rope_gain * (inputs_.normed ? weight[i] / spread : 1);
    }
    return reference::rope(head, frequencies_, position);
  }

  void check_head(const HeadBatch& head, reference::Segment segment) {
    const auto old = reference::decode(segment, segment.slots);
    segment.bytes = test_.download(head.segments.back().data, segment.bytes.size());
    const auto now = reference::decode(segment, segment.slots);
    for (int slot = 0; slot < segment.slots; ++slot) {
      const int own = slot - (segment.entries - head.tokens);
      if (own < 0 || own >= head.tokens) {
        ASSERT_TRUE(now.keys[slot] == old.keys[slot] && now.values[slot] == old.values[slot])
            << "slot " << slot << " has changed";
        continue;
      }
      const int token = head.first_token + own;
      const int position = head.first_position + own;
      for (int member = 0; member < shape_.group(); ++member) {
        const int query = head.kv_head * shape_.group() + member;
        ASSERT_TRUE(
            near(head_of(after_, token, query), expect(token, query, position, query_weight_), 0));
      }
      const int key = shape_.query_heads + head.kv_head;
      const Vector expected_key = expect(token, key, position, key_weight_);
      ASSERT_TRUE(near(head_of(after_, token, key), expected_key, 0));
      ASSERT_TRUE(near(now.keys[slot], expected_key, 0x1p-8));
      ASSERT_TRUE(near(now.values[slot], head_of(before_, token, key + shape_.kv_heads), 0x1p-8));
    }
  }

  DeviceTest& test_;
  const AppendCase& inputs_;
  HeadShape shape_;
  reference::Sampler sampler_{2};
  std::vector<float> frequencies_;
  std::vector<float> query_weight_;
  std::vector<float> key_weight_;
  int tokens_ = 0;
  std::vector<float> before_;
  std::vector<float> after_;
  std::vector<reference::Segment> segments_;
  std::deque<std::vector<SegmentView>> views_;
  std::vector<HeadBatch> heads_;
};

void check_append(DeviceTest& test, const AppendCase& inputs) { AppendScene(test, inputs).check(); }

TEST_P(DeviceTest, AppendsOneTokenBesideItsNeighbours) {
  for (const int earlier : {0, 1, 126, 128})
    check_append(*this, {{6, 2, 64}, {{1, earlier, earlier}}});
}

TEST_P(DeviceTest, AppendsChunksThatCrossTiles) {
  check_append(*this, {{2, 2, 32}, {{150, 121, 121}}});
}

TEST_P(DeviceTest, AppendsARaggedBatch) {
  check_append(*this, {{14, 2, 64}, {{3, 0, 0}, {1, 40, 900}, {20, 120, 17}, {1, 3, 900}}});
}

TEST_P(DeviceTest, AppendsWithNormsAndAGain) {
  check_append(
      *this, {.shape = {4, 2, 128}, .sequences = {{5, 9, 9}}, .normed = true, .rope_gain = 1.14F});
}

TEST_P(DeviceTest, AppendsAtFarPositions) {
  check_append(*this, {{2, 1, 128}, {{4, 0, 131000}, {2, 0, 4000000}}});
}

TEST_P(DeviceTest, AppendsBeyondTheRangeOfFp16) {
  check_append(*this, {.shape = {2, 1, 64}, .sequences = {{3, 2, 2}}, .spread = 1e6});
}

TEST_P(DeviceTest, AppendsWithAnyHeadSize) {
  for (const int head_size : {16, 48, 80, 96, 256}) {
    check_append(*this, {.shape = {3, 1, head_size}, .sequences = {{4, 15, 70}}, .normed = true});
  }
}

TEST_P(DeviceTest, AppendsWithAWideHead) {
  check_append(*this, {.shape = {2, 1, 576}, .sequences = {{4, 15, 70}}, .normed = true});
}

}  // namespace
}  // namespace kvkeep
