// Entries at the end of bf16's range, which the tiles' rotation takes beyond that of a float.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/expand.h"
#include "kernels/float16.h"
#include "tests/kernels/sampler.h"

namespace kvkeep {
namespace {

constexpr int kEntries = 32;
constexpr int kSize = 64;
constexpr double kLargestBf16 = 0x1.FEp127;

reference::Segment quantize(const reference::Rows& rows, int bits) {
  reference::Segment exact = reference::encode({rows, rows}, {.head_size = kSize}, kEntries);
  reference::Segment tiled = exact;
  tiled.format = quantized(exact.format, bits, bits);
  const Repack job{.source = exact.at(exact.bytes.data()), .target = tiled.at(tiled.bytes.data())};
  EXPECT_TRUE(cpu::make_device(1)->repack({&job, 1}).ok());
  tiled.bytes.resize(segment_bytes(tiled.format, kEntries));
  return tiled;
}

void expect_saturated(std::span<const uint16_t> numbers, const reference::Rows& rows) {
  for (size_t i = 0; i < numbers.size(); ++i) {
    const reference::Vector& row = rows[i / kSize];
    const double wanted = std::clamp(row[i % kSize], -kLargestBf16, kLargestBf16);
    ASSERT_NEAR(from_bf16(numbers[i]), wanted, std::abs(wanted) / 256 + 1e-5 * reference::norm(row))
        << "element " << i;
  }
}

TEST(Expand, TheLargestEntriesComeBackFinite) {
  const reference::Rows constant(kEntries, reference::Vector(kSize, 3e38));
  reference::Rows mixed = reference::Sampler(1).rows(kEntries, kSize);
  for (reference::Vector& row : mixed) {
    for (double& element : row) element = std::copysign(kLargestBf16, element);
  }
  for (const reference::Rows& rows : {constant, mixed}) {
    for (const int bits : {2, 3, 4, 8}) {
      SCOPED_TRACE(bits);
      reference::Segment tiled = quantize(rows, bits);
      const reference::Entries wanted = reference::decode(tiled);
      for (const cpu::Target target : cpu::supported_targets()) {
        SCOPED_TRACE(cpu::target_name(target));
        std::vector<uint16_t> keys(size_t{kEntries} * kSize), values(keys.size());
        cpu::expand({.segment = tiled.at(tiled.bytes.data()),
                     .entries = kEntries,
                     .keys = {keys.data(), DataType::kBf16, kSize},
                     .values = {values.data(), DataType::kBf16, kSize}},
                    target);
        expect_saturated(keys, wanted.keys);
        expect_saturated(values, wanted.values);
      }
    }
  }
}

}  // namespace
}  // namespace kvkeep
