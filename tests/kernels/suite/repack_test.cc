#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/base/result_testing.h"
#include "tests/kernels/sampler.h"
#include "tests/kernels/suite/device_test.h"

namespace kvkeep {
namespace {

using reference::Entries;
using reference::Rows;
using reference::Segment;
using reference::Vector;

constexpr int kTiledWidths[] = {2, 3, 4, 8};
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Squared error over variance, on Gaussian data. The best uniform quantizer of the distribution
// gives e = 0.119, 0.0374 and 0.0115, and one that doesn't shrink its entries e / (1 - e).
double gaussian_error(int bits) {
  return bits == 2 ? 0.138 : bits == 3 ? 0.04 : bits == 4 ? 0.0117 : 5e-5;
}

struct Target {
  int key_bits = kExactBits;
  int value_bits = kExactBits;
  int first_entry = 0;
  int entries = 0;
  int spare_slots = 0;
  std::shared_ptr<const reference::Basis> basis;
  std::vector<float> feedback;
};

Segment exact_segment(const Entries& entries) {
  const SegmentFormat format{.head_size = static_cast<int16_t>(entries.keys[0].size()),
                             .biased = !entries.biases.empty()};
  return reference::encode(entries, format, round_up(entries.keys.size(), kSlotStep));
}

Segment gaussian_segment(int count, int head_size, bool biased = false) {
  reference::Sampler sampler(3);
  return exact_segment({sampler.rows(count, head_size), sampler.rows(count, head_size),
                        sampler.vector(biased ? count : 0)});
}

// Makes all the targets in one call, in memory that was filled with `fill`.
Result<std::vector<Segment>> repack(DeviceTest& test, const Segment& source,
                                    const std::vector<Target>& targets, std::byte fill) {
  const SegmentView from = source.at(test.upload(source.bytes));
  std::vector<Segment> made;
  std::vector<Repack> jobs;
  for (const Target& target : targets) {
    const SegmentFormat format = target.key_bits == kExactBits
                                     ? source.format
                                     : quantized(source.format, target.key_bits, target.value_bits);
    const int slots = round_up(target.entries, kSlotStep) + target.spare_slots;
    const Segment& segment =
        made.emplace_back(Segment{std::vector(segment_bytes(format, slots), fill), format,
                                  target.entries, slots, 0, target.basis});
    jobs.push_back({from, target.first_entry, segment.at(test.upload(segment.bytes))});
    if (!target.basis) continue;
    jobs.back().target.basis = test.upload(target.basis->bytes);
    jobs.back().encoder = {test.upload(reference::flatten(target.basis->key_encoder)),
                           test.upload(reference::flatten(target.basis->value_encoder)),
                           target.feedback.empty() ? nullptr : test.upload(target.feedback)};
  }
  KV_TRY(test.device().repack(jobs));
  for (size_t i = 0; i < made.size(); ++i) {
    made[i].bytes = test.download(jobs[i].target.data, made[i].bytes.size());
  }
  return made;
}

// Also checks what holds of every target, in its unused slots too.
Segment repack_one(DeviceTest& test, const Segment& source, const Target& target) {
  Segment made = must(repack(test, source, {target}, std::byte{0xff}))[0];
  const Entries slots =
      reference::decode(made, std::min(made.slots, round_up(made.entries, kTileSlots)));
  for (size_t slot = 0; slot < slots.keys.size(); ++slot) {
    EXPECT_TRUE(std::isfinite(reference::norm(slots.keys[slot]) +
                              reference::norm(slots.values[slot]) +
                              (slots.biases.empty() ? 0 : slots.biases[slot])))
        << "slot " << slot;
  }
  if (!made.format.exact()) {
    EXPECT_LE(reference::largest_balanced(made), kMaxBalanced * 1.001);
  }
  return made;
}

Entries slice(const Segment& source, const Target& target) {
  const Entries all = reference::decode(source);
  const auto cut = [&](const auto& list) {
    const auto first = list.begin() + target.first_entry;
    return std::vector(first, first + target.entries);
  };
  return {cut(all.keys), cut(all.values), all.biases.empty() ? Vector() : cut(all.biases)};
}

double squared_error(const Rows& got, const Rows& expected) {
  double sum = 0;
  for (size_t i = 0; i < got.size(); ++i)
    sum += std::pow(reference::distance(got[i], expected[i]), 2);
  return sum / got.size() / got[0].size();
}

// Expects at most `slack` times the error of Gaussian elements of the given spread.
void check_quantized(DeviceTest& test, const Segment& source, const Target& target,
                     double spread = 1, double slack = 1) {
  SCOPED_TRACE(testing::Message() << "k" << target.key_bits << "v" << target.value_bits << ", "
                                  << target.entries << " entries of " << source.format.head_size);
  const Entries got = reference::decode(repack_one(test, source, target));
  const Entries expected = slice(source, target);
  const double unit = spread * spread * slack;
  EXPECT_LE(squared_error(got.keys, expected.keys), unit * gaussian_error(target.key_bits));
  EXPECT_LE(squared_error(got.values, expected.values), unit * gaussian_error(target.value_bits));
  EXPECT_EQ(got.biases, expected.biases);
}

TEST_P(DeviceTest, RepackCopiesExactEntriesFromAnywhere) {
  for (const bool biased : {false, true}) {
    const Segment source = gaussian_segment(300, 48, biased);
    for (const auto& [first, count] :
         {std::pair{0, 300}, {0, 1}, {1, 128}, {127, 2}, {128, 128}, {38, 145}, {299, 1}}) {
      const Target target{.first_entry = first, .entries = count, .spare_slots = first % 2 * 32};
      const Entries got = reference::decode(repack_one(*this, source, target));
      const Entries expected = slice(source, target);
      EXPECT_TRUE(got.keys == expected.keys && got.values == expected.values &&
                  got.biases == expected.biases)
          << count << " entries from " << first;
    }
  }
}

TEST_P(DeviceTest, RepackQuantizesToEveryMixOfWidths) {
  const Segment source = gaussian_segment(133, 64, true);
  for (const int key_bits : kTiledWidths) {
    for (const int value_bits : kTiledWidths)
      check_quantized(*this, source, {key_bits, value_bits, 5, 128});
  }
}

TEST_P(DeviceTest, RepackQuantizesAnyHeadSize) {
  for (const int head_size : {16, 48, 80, 96, 128, 256}) {
    check_quantized(*this, gaussian_segment(150, head_size), {4, 2, 0, 150});
  }
}

// The basis is not orthogonal, which costs Gaussian elements some error.
TEST_P(DeviceTest, RepackQuantizesInABasis) {
  reference::Sampler sampler(9);
  for (const int head_size : {16, 64, 80, 128, 256}) {
    const Segment source = gaussian_segment(150, head_size, true);
    const auto basis = sampler.basis(head_size);
    check_quantized(*this, source, {8, 3, 2, 147, 0, basis}, 1, 1.25);
    check_quantized(*this, source, {3, 8, 100, 33, 16, basis}, 1, 1.25);
  }
}

// Attention averages errors away, but not a bias towards the centres.
TEST_P(DeviceTest, RepackDoesNotShrinkEntries) {
  const Segment source = gaussian_segment(128, 64);
  const Entries expected = reference::decode(source);
  const Entries got = reference::decode(repack_one(*this, source, {2, 2, 0, 128}));
  for (const auto plane : {&Entries::keys, &Entries::values}) {
    for (int entry = 0; entry < 128; ++entry) {
      const Vector& exact = (expected.*plane)[entry];
      EXPECT_NEAR(reference::dot((got.*plane)[entry], exact) / reference::dot(exact, exact), 1,
                  0.04);
    }
  }
}

// These queries' channels are running sums of independent numbers, taken from the last channel.
TEST_P(DeviceTest, RepackSteersKeyErrorsAwayFromTheQueries) {
  for (const auto& [size, count] : {std::pair{64, 128}, {48, 40}}) {
    Rows identity(size, Vector(size)), factor = identity;
    for (int row = 0; row < size; ++row) {
      identity[row][row] = 1;
      std::fill(factor[row].begin() + row, factor[row].end(), 1);
    }
    const Segment source = gaussian_segment(count, size);
    Target target{3, 8, 0, count, 0, std::make_shared<reference::Basis>(identity, identity)};
    const auto error_under_queries = [&] {
      Rows got = reference::decode(repack_one(*this, source, target)).keys;
      Rows expected = reference::decode(source).keys;
      for (Rows* rows : {&got, &expected}) {
        for (Vector& key : *rows) key = reference::multiply(key, factor);
      }
      return squared_error(got, expected);
    };
    EXPECT_GT(error_under_queries(), size / 4.0 * gaussian_error(3));
    target.feedback = reference::flatten(factor);
    target.feedback.resize(target.feedback.size() + size, 1);
    EXPECT_LT(error_under_queries(), 2 * gaussian_error(3));
  }
}

// No key element is clipped, and the largest of so many needs a wider step.
TEST_P(DeviceTest, RepackQuantizesAWideHead) {
  check_quantized(*this, gaussian_segment(150, 576), {4, 2, 0, 150}, 1, 1.15);
}

TEST_P(DeviceTest, RepackQuantizesPartialTiles) {
  const Segment source = gaussian_segment(140, 64);
  for (const int entries : {1, 2, 15, 16, 17, 100, 129}) {
    check_quantized(*this, source, {2, 4, 3, entries, entries % 2 * 16}, 1, 1.2);
  }
}

TEST_P(DeviceTest, RepackIgnoresWhatLiesAroundItsEntries) {
  const Segment source = gaussian_segment(64, 64);
  Entries spoilt = reference::decode(source);
  for (const int entry : {0, 2, 24, 25, 63}) spoilt.keys[entry][7] = spoilt.values[entry][9] = kNaN;
  const Target tight{4, 2, 3, 21};
  const Segment made = repack_one(*this, source, tight);
  EXPECT_TRUE(repack_one(*this, exact_segment(spoilt), tight).bytes == made.bytes);

  // Padding that counted as zeros would pull the keys' ranges away from their offsets.
  reference::Sampler sampler(4);
  const Segment offset = exact_segment({sampler.rows(21, 64, {1, 20}), sampler.rows(21, 64)});
  check_quantized(*this, offset, {2, 2, 0, 21, 96}, 1, 1.2);
}

TEST_P(DeviceTest, RepackWritesEveryByteOfManyTargets) {
  const Segment source = gaussian_segment(270, 32, true);
  const std::vector<Target> targets{
      {4, 2, 0, 270}, {16, 16, 9, 131}, {8, 8, 200, 7, 32},
      {2, 4, 5, 0},   {2, 4, 1, 17},    {3, 3, 7, 140, 0, reference::Sampler(1).basis(32)}};
  const auto zeroed = must(repack(*this, source, targets, std::byte{0}));
  const auto filled = must(repack(*this, source, targets, std::byte{0xff}));
  for (size_t i = 0; i < targets.size(); ++i) {
    EXPECT_TRUE(zeroed[i].bytes == filled[i].bytes) << i;
    EXPECT_TRUE(zeroed[i].bytes == repack_one(*this, source, targets[i]).bytes) << i;
  }
  must(device().repack({}));
}

TEST_P(DeviceTest, RepackSpreadsOutlyingChannels) {
  reference::Sampler sampler(5);
  Entries entries{sampler.rows(128, 64), sampler.rows(128, 64)};
  for (int entry = 0; entry < 128; ++entry) {
    for (const int channel : {3, 17, 40, 41}) {
      entries.keys[entry][channel] *= 7;
      entries.values[entry][channel] *= 7;
    }
  }
  for (const int bits : kTiledWidths) {
    check_quantized(*this, exact_segment(entries), {bits, bits, 0, 128}, 2, 1.25);
  }
}

TEST_P(DeviceTest, RepackKeepsSmallTokensBesideLargeOnes) {
  reference::Sampler sampler(6);
  Entries entries{sampler.rows(128, 64), sampler.rows(128, 64)};
  for (int channel = 0; channel < 64; ++channel) {
    entries.keys[77][channel] *= 300;
    entries.values[77][channel] *= 300;
  }
  const Segment source = exact_segment(entries);
  const Target target{4, 4, 0, 128};
  const Entries got = reference::decode(repack_one(*this, source, target));
  const Entries expected = slice(source, target);
  for (int entry = 0; entry < 128; ++entry) {
    EXPECT_LT(reference::distance(got.keys[entry], expected.keys[entry]),
              0.25 * reference::norm(expected.keys[entry]))
        << entry;
    EXPECT_LT(reference::distance(got.values[entry], expected.values[entry]),
              0.25 * reference::norm(expected.values[entry]))
        << entry;
  }
}

// Keys of norm 800, as Qwen2.5's bias makes them: the error must follow their spread alone.
TEST_P(DeviceTest, RepackKeepsKeysWithAHugeBias) {
  reference::Sampler sampler(7);
  const Segment source = exact_segment({sampler.rows(128, 128, {1, 70}), sampler.rows(128, 128)});
  for (const int bits : kTiledWidths) check_quantized(*this, source, {bits, bits, 0, 128}, 1, 1.2);
}

TEST_P(DeviceTest, RepackKeepsTilesOfAnyMagnitude) {
  reference::Sampler sampler(8);
  for (const double spread : {1e-36, 1e-8, 1e5, 1e30, 6e37}) {
    SCOPED_TRACE(spread);
    const Segment source =
        exact_segment({sampler.rows(128, 64, {spread}), sampler.rows(128, 64, {spread})});
    check_quantized(*this, source, {2, 8, 0, 128}, spread);
    check_quantized(*this, source, {8, 4, 0, 128}, spread);
    check_quantized(*this, source, {3, 3, 0, 128, 0, sampler.basis(64)}, spread, 1.25);
  }
}

TEST_P(DeviceTest, RepackKeepsConstantAndZeroTiles) {
  Rows lone(40, Vector(64));
  lone[13][5] = 3;
  for (const int bits : kTiledWidths) {
    const Target target{bits, bits, 0, 40};
    const auto check = [&](const Rows& rows, double spread) {
      check_quantized(*this, exact_segment({rows, rows}), target, spread);
    };
    check(Rows(40, Vector(64)), 0);
    // fp16 centres limit these to about a part in 2,000, whatever the width.
    const double precision = 1e-3 / std::sqrt(gaussian_error(bits));
    for (const double constant : {-1.5, 3e37})
      check(Rows(40, Vector(64, constant)), std::abs(constant) * precision);
    // Rotated, these keys are beyond what a centre holds, and rest on a bf16 scale.
    check(Rows(40, Vector(64, 3e38)), 3e38 * 2 * precision);
    check(lone, 3 * precision);
  }
}

TEST_P(DeviceTest, RepackRefusesEntriesThatAreNotFinite) {
  const Entries clean = reference::decode(gaussian_segment(140, 32));
  for (const double bad : {kNaN, HUGE_VAL, -HUGE_VAL}) {
    for (const auto plane : {&Entries::keys, &Entries::values}) {
      Entries entries = clean;
      (entries.*plane)[139][31] = bad;
      EXPECT_TRUE(fails_with(repack(*this, exact_segment(entries), {{4, 2, 0, 140}}, std::byte{0}),
                             ErrorCode::kInvalid));
    }
  }
  check_quantized(*this, exact_segment(clean), {4, 2, 0, 140});
}

}  // namespace
}  // namespace kvkeep
