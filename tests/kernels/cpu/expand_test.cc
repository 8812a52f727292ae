#include "kernels/cpu/expand.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/float16.h"
#include "tests/kernels/sampler.h"

namespace kvkeep {
namespace {

// A table with a gap after each row, which must stay untouched.
class Table {
 public:
  Table(DataType type, bool by_entry, int entries, int size)
      : bytes_(element_bytes(type) * (entries + 3) * (size + 3), kUntouched),
        table_{bytes_.data(), type, by_entry ? size + 3 : 1, by_entry ? 1 : entries + 3} {}

  const cpu::EntryTable& table() const { return table_; }

  void expect(std::span<const reference::Vector> rows) {
    const double rounding = table_.type == DataType::kF32 ? 0 : 1.0 / 256;
    for (size_t entry = 0; entry < rows.size(); ++entry) {
      const double slack = 1e-5 * reference::norm(rows[entry]);
      for (size_t channel = 0; channel < rows[entry].size(); ++channel) {
        const double wanted = rows[entry][channel];
        ASSERT_NEAR(take(entry, channel), wanted, rounding * std::abs(wanted) + slack)
            << "entry " << entry << ", channel " << channel;
      }
    }
    EXPECT_EQ(std::ranges::count(bytes_, kUntouched), std::ssize(bytes_));
  }

  float take(size_t entry, size_t channel) {
    const size_t size = element_bytes(table_.type);
    std::byte* place =
        &bytes_[size * (entry * table_.entry_stride + channel * table_.channel_stride)];
    uint32_t bits = 0;
    std::memcpy(&bits, place, size);
    std::fill_n(place, size, kUntouched);
    if (table_.type == DataType::kF32) return std::bit_cast<float>(bits);
    return table_.type == DataType::kBf16 ? from_bf16(bits) : from_fp16(bits);
  }

 private:
  static constexpr std::byte kUntouched{0xFF};

  std::vector<std::byte> bytes_;
  cpu::EntryTable table_;
};

TEST(Expand, AnyRunOfAnyFormatMatchesTheReference) {
  constexpr std::array<int8_t, 4> kWidths{2, 3, 4, 8};
  constexpr std::array<int16_t, 4> kSizes{16, 64, 96, 128};
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    reference::Sampler sampler(seed);
    const int16_t size = kSizes[sampler.below(4)];
    SegmentFormat format{.head_size = size};
    std::shared_ptr<const reference::Basis> basis;
    if (seed % 5 != 0) {
      format = {size, kWidths[sampler.below(4)], kWidths[sampler.below(4)], false,
                static_cast<KeyCentres>(sampler.below(3))};
      if (seed % 3 == 0) basis = sampler.basis(size);
    }
    const int count = 1 + sampler.below(300);
    reference::Segment segment =
        reference::encode({sampler.rows(count, size, {1, 2}), sampler.rows(count, size)}, format,
                          round_up(count, kSlotStep), basis);
    const reference::Entries wanted = reference::decode(segment);
    const SegmentView view =
        segment.at(segment.bytes.data(), basis ? basis->bytes.data() : nullptr);
    for (const cpu::Target target : cpu::supported_targets()) {
      SCOPED_TRACE(cpu::target_name(target));
      const int first = sampler.below(count), entries = 1 + sampler.below(count - first);
      Table keys(static_cast<DataType>(sampler.below(3)), sampler.below(2) == 0, entries, size);
      Table values(static_cast<DataType>(sampler.below(3)), sampler.below(2) == 0, entries, size);
      cpu::expand({view, first, entries, keys.table(), values.table()}, target);
      keys.expect(std::span(wanted.keys).subspan(first, entries));
      values.expect(std::span(wanted.values).subspan(first, entries));
    }
  }
}

TEST(Expand, Fp16Saturates) {
  const reference::Rows rows{reference::Vector(16, -1e5)};
  reference::Segment segment = reference::encode({rows, rows}, {.head_size = 16}, kSlotStep);
  Table values(DataType::kF16, true, 1, 16);
  cpu::expand(
      {.segment = segment.at(segment.bytes.data()), .entries = 1, .values = values.table()});
  EXPECT_EQ(values.take(0, 5), -65504);
}

}  // namespace
}  // namespace kvkeep
