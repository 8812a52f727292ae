#include "tests/kernels/suite/attend_check.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>

namespace kvkeep {
namespace {

using reference::Entries;
using reference::Vector;

// Five or more standard deviations of the rounding that a device may do, relative to what it
// rounds.
constexpr double kFloatRounding = 0x1p-19;
constexpr double kBf16Rounding = 0x1p-7;
constexpr double kByteRounding = 0.04;  // Of a folded vector, for codes of up to 4 bits.

struct StoredSegment {
  SegmentView view;
  Entries entries;  // As the bytes have them.
  Vector mean_key;
};

struct StoredBasis {
  std::shared_ptr<const reference::Basis> matrices;
  const std::byte* data = nullptr;
};

struct StoredHead {
  std::vector<StoredSegment> segments;
  std::vector<SegmentView> views;
  Vector key_offset;
};

// The reference's result for one query, and how far rounding may take a device from it.
class Expectation {
 public:
  void add(const Vector& query, const StoredSegment& segment, int count) {
    attention_.add(query, segment.entries, count);
    for (int entry = 0; entry < count; ++entry) {
      const bool narrow = segment.view.format.value_bits < 8;
      seen_.push_back({&segment.entries.values[entry], logit_error(query, segment, entry),
                       narrow ? entry % kTileSlots : -1});
    }
  }

  testing::AssertionResult admits(const Vector& output, const float* log_sum_exp) const {
    const Vector weights = attention_.weights();
    const Vector expected = attention_.output();
    double variance = 0;
    double sum_tolerance = kBf16Rounding / 4;
    double tile_peak = 0;
    for (size_t i = 0; i < seen_.size(); ++i) {
      const Seen& entry = seen_[i];
      const double size = reference::norm(*entry.value);
      const double lever = reference::distance(*entry.value, expected);
      variance += std::pow(weights[i] * (entry.logit_error * lever + kBf16Rounding * size), 2);
      sum_tolerance += weights[i] * entry.logit_error;
      if (entry.byte_slot == 0) {
        const auto tile = std::span(weights).subspan(i);
        tile_peak = std::ranges::max(tile.first(std::min<size_t>(tile.size(), kTileSlots)));
      }
      if (entry.byte_slot >= 0) variance += std::pow(tile_peak * size / 127, 2);
    }
    const double tolerance = std::sqrt(variance) + kBf16Rounding / 2 * reference::norm(expected);
    const double error = reference::distance(output, expected);
    if (!(error <= tolerance)) {
      return testing::AssertionFailure() << "an output of size " << reference::norm(expected)
                                         << " is off by " << error << ", over " << tolerance;
    }
    if (log_sum_exp && !(std::abs(*log_sum_exp - attention_.log_sum_exp()) <= sum_tolerance)) {
      return testing::AssertionFailure() << "log_sum_exp is " << *log_sum_exp << ", not within "
                                         << sum_tolerance << " of " << attention_.log_sum_exp();
    }
    return testing::AssertionSuccess();
  }

 private:
  struct Seen {
    const Vector* value;
    double logit_error;
    int byte_slot;  // Its slot, in a tile whose weights may be rounded to bytes; or -1.
  };

  // A tile's row centres are multiplied in fp32, so only the keys' spread around them counts.
  static double logit_error(const Vector& query, const StoredSegment& segment, int entry) {
    const Vector& key = segment.entries.keys[entry];
    const double root = std::sqrt(query.size());
    const double reach = reference::norm(query) / root;
    const double floor = kFloatRounding * reach * reference::norm(key);
    if (segment.view.format.exact()) {
      Vector products(key.size());
      std::ranges::transform(query, key, products.begin(), std::multiplies());
      return floor + kBf16Rounding * reference::norm(products) / root;
    }
    const double spread =
        reference::distance(key, segment.mean_key) + kBf16Rounding * reference::norm(key);
    const double rounding = segment.view.format.key_bits == 8 ? kBf16Rounding : kByteRounding;
    return floor + rounding * reach * spread / root;
  }

  reference::Attention attention_;
  std::vector<Seen> seen_;
};

void give_values_the_largest_code(reference::Segment& segment) {
  const SegmentView view = segment.at(segment.bytes.data());
  for (int tile = 0; tile < view.used_tiles(); ++tile) {
    const PlaneLayout layout = view.tile_layout(tile).values();
    std::byte* plane = view.tile_data(tile) + view.tile_layout(tile).values_offset();
    std::fill_n(plane, layout.steps_offset(), std::byte{0xff});
    std::fill_n(plane + layout.steps_offset(), 2 * layout.rows, std::byte{0x30});  // About 1/8.
  }
}

class Scene {
 public:
  Scene(DeviceTest& test, const AttendCase& inputs)
      : test_(test),
        inputs_(inputs),
        shape_(inputs.shape),
        frequencies_(reference::rope_frequencies(shape_.head_size)) {
    for (const SequenceCase& sequence : inputs.sequences) {
      // Attention reads only the queries.
      qkv_.resize((tokens_ + sequence.tokens) * shape_.qkv_width(),
                  std::numeric_limits<float>::quiet_NaN());
      for (int kv_head = 0; kv_head < shape_.kv_heads; ++kv_head) add_head(sequence, kv_head);
      tokens_ += sequence.tokens;
    }
  }

  void check() {
    const int rows = tokens_ * shape_.query_heads;
    const int size = shape_.head_size;
    const Attention attention{
        {shape_, tokens_, test_.upload(qkv_), test_.upload(frequencies_), heads_},
        inputs_.causal,
        test_.poisoned<float>(rows * size),
        inputs_.log_sum_exp ? test_.poisoned<float>(rows) : nullptr};
    test_.device().attend(attention);
    const auto output = test_.download(attention.output, rows * size);
    std::vector<float> sums;
    if (inputs_.log_sum_exp) sums = test_.download(attention.log_sum_exp, rows);

    for (size_t index = 0; index < heads_.size(); ++index) {
      const HeadBatch& head = heads_[index];
      for (int row = 0; row < head.tokens * shape_.group(); ++row) {
        const int token = head.first_token + row / shape_.group();
        const int query_head = head.kv_head * shape_.group() + row % shape_.group();
        const int at = token * shape_.query_heads + query_head;
        const Vector got(output.data() + at * size, output.data() + (at + 1) * size);
        ASSERT_TRUE(
            expect(stored_[index], head, row).admits(got, sums.empty() ? nullptr : &sums[at]))
            << "token " << token << ", query head " << query_head;
      }
    }
  }

 private:
  float* query_of(const HeadBatch& head, int row) {
    return &qkv_[(head.first_token + row / shape_.group()) * shape_.qkv_width() +
                 (head.kv_head * shape_.group() + row % shape_.group()) * shape_.head_size];
  }

  int visible(const HeadBatch& head, int row, const SegmentView& segment, bool last) const {
    const int later_tokens = head.tokens - 1 - row / shape_.group();
    return segment.entries - (inputs_.causal && last ? later_tokens : 0);
  }

  // Sequences share their KV heads' bases.
  StoredBasis basis_of(int kv_head, int index) {
    StoredBasis& basis = bases_[{kv_head, index}];
    if (index != 0 && !basis.matrices) {
      basis.matrices = sampler_.basis(shape_.head_size);
      basis.data = test_.upload(basis.matrices->bytes);
    }
    return basis;
  }

  StoredSegment store(const SegmentCase& wanted, int kv_head) {
    const int count = wanted.entries == 0 ? 0 : wanted.entries + 3 * kv_head;
    const int size = shape_.head_size;
    // All segments of a head share the channels' offsets, as they do in a model.
    Entries entries{sampler_.rows(count, size, {inputs_.keys.spread}),
                    sampler_.rows(count, size, inputs_.values), sampler_.vector(count, 2)};
    for (Vector& key : entries.keys)
      std::ranges::transform(key, stored_.back().key_offset, key.begin(), std::plus());
    const SegmentFormat format{static_cast<int16_t>(size), static_cast<int8_t>(wanted.key_bits),
                               static_cast<int8_t>(wanted.value_bits), wanted.biased,
                               wanted.key_centres};
    const StoredBasis basis = basis_of(kv_head, wanted.basis);
    auto segment = reference::encode(
        entries, format, round_up(count, kSlotStep) + wanted.spare_slots, basis.matrices);
    if (inputs_.largest_codes) give_values_the_largest_code(segment);
    segment.position_offset = wanted.position_offset;
    StoredSegment stored{segment.at(test_.upload(segment.bytes), basis.data),
                         reference::decode(segment)};
    if (count > 0) stored.mean_key = reference::mean(stored.entries.keys);
    return stored;
  }

  Vector edge_query(const StoredHead& stored, const HeadBatch& head, int row) {
    const StoredSegment* segment = nullptr;
    while (!segment || segment->view.entries == 0) {
      segment = &stored.segments[sampler_.below(stored.segments.size())];
    }
    const int seen = visible(head, row, segment->view, segment == &stored.segments.back());
    const int edges[] = {0, seen - 1, seen, kTileSlots - 1, kTileSlots};
    const int entry = std::min(edges[sampler_.below(5)], segment->view.entries - 1);
    Vector query = segment->entries.keys[entry];
    const double gain = 12 * std::sqrt(query.size()) / reference::dot(query, query);
    // A plain multiple of bf16 numbers could round the same way in every channel.
    for (double& element : query) element *= gain * (1 + 0.05 * sampler_.gaussian());
    return reference::rope(query, frequencies_, segment->view.position_offset);
  }

  void add_head(const SequenceCase& sequence, int kv_head) {
    StoredHead& stored = stored_.emplace_back();
    if (sequence.shared > 0) {
      stored = stored_[stored_.size() - 1 - shape_.kv_heads];
      stored.segments.resize(sequence.shared);
      stored.views.resize(sequence.shared);
    } else {
      stored.key_offset = sampler_.vector(shape_.head_size, inputs_.keys.offset_spread);
    }
    for (const SegmentCase& segment : sequence.segments) {
      stored.views.push_back(stored.segments.emplace_back(store(segment, kv_head)).view);
    }
    const HeadBatch& head =
        heads_.emplace_back(HeadBatch{kv_head, tokens_, sequence.tokens, 1000, stored.views});
    const auto queries =
        sampler_.rows(head.tokens * shape_.group(), shape_.head_size, inputs_.queries);
    for (int row = 0; row < std::ssize(queries); ++row) {
      std::ranges::copy(inputs_.edges ? edge_query(stored, head, row) : queries[row],
                        query_of(head, row));
    }
  }

  Expectation expect(const StoredHead& stored, const HeadBatch& head, int row) {
    const Vector query(query_of(head, row), query_of(head, row) + shape_.head_size);
    Expectation expectation;
    for (const StoredSegment& segment : stored.segments) {
      expectation.add(reference::rope(query, frequencies_, -segment.view.position_offset), segment,
                      visible(head, row, segment.view, &segment == &stored.segments.back()));
    }
    return expectation;
  }

  DeviceTest& test_;
  const AttendCase& inputs_;
  HeadShape shape_;
  std::vector<float> frequencies_;
  reference::Sampler sampler_{1};
  int tokens_ = 0;
  std::vector<float> qkv_;
  std::map<std::pair<int, int>, StoredBasis> bases_;
  std::deque<StoredHead> stored_;
  std::vector<HeadBatch> heads_;
};

}  // namespace

void check_attend(DeviceTest& test, const AttendCase& inputs) { Scene(test, inputs).check(); }

}  // namespace kvkeep
