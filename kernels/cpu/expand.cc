// Works on strips of 16 entries, which stay in the first-level cache from their codes to the table.
#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/codes.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/rotations.h"
#include "kernels/cpu/simd_device.h"
#include "kernels/cpu/widen.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr int kStrip = kSlotStep;

// Rotated entries can be many times the largest float. So a plane with a scale or a centre above
// kHuge is read times kShrink, and restored after the rotation.
constexpr float kHuge = 0x1p100F;
constexpr float kShrink = 0x1p-24F;

struct Span {
  int first;
  int end;
};

template <int kBits>
HWY_INLINE U32 load_codes(const std::byte* plane, int columns, int row, int column) {
  const PlaneLayout layout{kBits, 0, columns};
  U32 words;
  if constexpr (kBits == 3) {
    words = load_words(plane + 4 * layout.own_word_index(row, column));
    const std::byte* shared = plane + 4 * layout.shared_word_index(row, column & -16);
    if (row % 16 >= 8) words = Codes<3>::later_rows(words, load_shared_bits(shared, column % 16));
  } else {
    words = load_words(plane + 4 * layout.word_index(row, column));
  }
  const int shift = PlaneLayout{kBits + (kBits == 3), 0, 0}.code_shift(row);
  return hn::And(hn::ShiftRightSame(words, shift), hn::Set(kU32, (1U << kBits) - 1));
}

// Of `count` bf16, a multiple of 16.
HWY_INLINE bool any_is_huge(const std::byte* numbers, int count) {
  F32 largest = splat(0);
  for (int i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest,
                      hn::Abs(load_widened(reinterpret_cast<const hwy::bfloat16_t*>(numbers) + i)));
  }
  return !hn::AllFalse(kF32, largest > splat(kHuge));
}

class PlaneReader {
 public:
  // `ranges` has room for two numbers a row. An exact plane needs none. Centres that are not
  // `scaled` are left out.
  PlaneReader(const std::byte* plane, PlaneLayout layout, float* ranges = nullptr,
              bool scaled = true)
      : plane_(plane), layout_(layout), ranges_(ranges) {
    if (layout.exact()) return;
    if (any_is_huge(plane + layout.scales_offset(), layout.columns) ||
        (!scaled && any_is_huge(plane + layout.centres_offset(), layout.rows))) {
      gain_ = kShrink;
    }
    widen(reinterpret_cast<const hwy::float16_t*>(plane + layout.steps_offset()), 2 * layout.rows,
          ranges);
    for (float* step = ranges; step < ranges + layout.rows; step += kLanes) {
      const F32 centre = scaled ? load(step + layout.rows) : splat(0);
      store(hn::NegMulAdd(load(step), splat(layout.middle_code()), centre), step + layout.rows);
    }
  }

  float gain() const { return gain_; }

  // Takes the gain out of `count` numbers again. They saturate at the largest bf16.
  void restore(float* numbers, int count) const {
    if (gain_ == 1) return;
    const F32 most = splat(0x1.FEp127F * kShrink);
    for (int i = 0; i < count; i += kLanes) {
      store(hn::Clamp(load(numbers + i), hn::Neg(most), most) * splat(1 / kShrink), numbers + i);
    }
  }

  // Writes a matrix of these rows and columns, times gain(). The columns come in multiples of 16.
  void read(Span rows, Span columns, float* to) const {
    switch (layout_.bits) {
      case 2:
        return read<2>(rows, columns, to);
      case 3:
        return read<3>(rows, columns, to);
      case 4:
        return read<4>(rows, columns, to);
      case 8:
        return read<8>(rows, columns, to);
      default:
        return read<kExactBits>(rows, columns, to);
    }
  }

 private:
  template <int kBits>
  void read(Span rows, Span columns, float* to) const {
    const std::byte* const plane = plane_;
    const PlaneLayout layout = layout_;
    const float* const ranges = ranges_;
    const int width = columns.end - columns.first;
    const auto* scales = reinterpret_cast<const hwy::bfloat16_t*>(plane + layout.scales_offset());
    for (int column = columns.first; column < columns.end; column += kLanes, to += kLanes) {
      const F32 scale =
          kBits == kExactBits ? splat(1) : load_widened(scales + column) * splat(gain_);
      const auto read_row = [&](int row) HWY_ATTR {
        const U32 codes = load_codes<kBits>(plane, layout.columns, row, column);
        store(kBits == kExactBits
                  ? low_bf16(codes)
                  : scale * hn::MulAdd(hn::ConvertTo(kF32, hn::BitCast(kI32, codes)),
                                       splat(ranges[row]), splat(ranges[layout.rows + row])),
              to + (row - rows.first) * width);
      };
      int row = rows.first;
      // Unrolled over whole bands, the shifts are constants.
      for (; row % 16 == 0 && row + 16 <= rows.end; row += 16) {
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) read_row((row & 0xFFF0) + i);
      }
      for (; row < rows.end; ++row) read_row(row);
    }
  }

  const std::byte* plane_;
  PlaneLayout layout_;
  const float* ranges_;  // Each row's step, and then each row's element of code 0.
  float gain_ = 1;
};

// [rows][depth] times [depth][columns]. Rows come in fours, and columns in multiples of 16.
void multiply(const float* left, const float* right, int rows, int depth, int columns, float* to) {
  for (int row = 0; row < rows; row += 4) {
    for (int column = 0; column < columns; column += kLanes) {
      F32 sums[4] = {splat(0), splat(0), splat(0), splat(0)};
      for (int k = 0; k < depth; ++k) {
        const F32 factor = load(right + k * columns + column);
        for (int i = 0; i < 4; ++i) {
          sums[i] = hn::MulAdd(splat(left[(row + i) * depth + k]), factor, sums[i]);
        }
      }
      for (int i = 0; i < 4; ++i) store(sums[i], to + (row + i) * columns + column);
    }
  }
}

// Four floats from every fourth row.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* from, int columns) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, from + hn::MaxLanes(half) * columns, columns),
                       load_blocks(half, from, columns));
  }
}

// Each block of four lanes transposes a square of its own.
void transpose(const float* from, int rows, int columns, float* to) {
  for (int row = 0; row < rows; row += kLanes) {
    for (int column = 0; column < columns; column += 4) {
      const auto blocks = [&](int i) HWY_ATTR {
        return load_blocks(kF32, from + (row + i) * columns + column, columns);
      };
      const F32 a = blocks(0), b = blocks(1), c = blocks(2), d = blocks(3);
      const F32 low_ac = hn::InterleaveLower(kF32, a, c), high_ac = hn::InterleaveUpper(kF32, a, c);
      const F32 low_bd = hn::InterleaveLower(kF32, b, d), high_bd = hn::InterleaveUpper(kF32, b, d);
      float* const square = to + column * rows + row;
      store(hn::InterleaveLower(kF32, low_ac, low_bd), square);
      store(hn::InterleaveUpper(kF32, low_ac, low_bd), square + rows);
      store(hn::InterleaveLower(kF32, high_ac, high_bd), square + 2 * rows);
      store(hn::InterleaveUpper(kF32, high_ac, high_bd), square + 3 * rows);
    }
  }
}

// `count` is a multiple of 16.
HWY_INLINE void narrow(const float* from, int count, DataType type, std::byte* to) {
  constexpr float kLargestFp16 = 65504;
  const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> halves;
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = load(from + i);
    if (type == DataType::kBf16) {
      store_bf16(x, to + 2 * i);
    } else if (type == DataType::kF16) {
      hn::StoreU(hn::DemoteTo(halves, hn::Clamp(x, splat(-kLargestFp16), splat(kLargestFp16))),
                 halves, reinterpret_cast<hwy::float16_t*>(to) + i);
    } else {
      store(x, reinterpret_cast<float*>(to) + i);
    }
  }
}

class Expander {
 public:
  Expander(const Expansion& job, Scratch& scratch)
      : job_(job), size_(job.segment.format.head_size) {
    const int matrix_floats = job.segment.basis != nullptr ? size_ * size_ : 0;
    strip_ = scratch.floats(2 * kStrip * size_ + matrix_floats + 2 * std::max(size_, kTileSlots));
    spare_ = strip_ + kStrip * size_;
    matrix_ = spare_ + kStrip * size_;
    ranges_ = matrix_ + matrix_floats;
  }

  void expand_keys() {
    read_matrix(0);
    for_tiles([&](const std::byte* tile, TileLayout layout, Span slots, int first_entry) HWY_ATTR {
      const bool scaled = layout.format.key_centres == KeyCentres::kScaled;
      const PlaneReader plane(tile, layout.keys(), ranges_, scaled);
      for (int first = slots.first & -kStrip; first < slots.end; first += kStrip) {
        plane.read({0, size_}, {first, first + kStrip}, strip_);
        if (!scaled) add_centres(tile, layout, first, plane.gain());
        if (job_.segment.basis != nullptr) {
          multiply(matrix_, strip_, size_, size_, kStrip, spare_);
          std::swap(strip_, spare_);
        } else if (!layout.format.exact()) {
          hadamard_columns(size_, kStrip, strip_);
        }
        plane.restore(strip_, kStrip * size_);
        write(job_.keys, false, within_strip(slots, first), first_entry + first);
      }
    });
  }

  void expand_values() {
    read_matrix(BasisLayout{size_}.output_offset());
    for_tiles([&](const std::byte* tile, TileLayout layout, Span slots, int first_entry) HWY_ATTR {
      const PlaneReader plane(tile + layout.values_offset(), layout.values(), ranges_);
      for (int first = slots.first & -kStrip; first < slots.end; first += kStrip) {
        const Span used = within_strip(slots, first);
        plane.read({first + used.first, first + used.end}, {0, size_}, strip_ + used.first * size_);
        if (job_.segment.basis != nullptr) {
          const int start = used.first & -4;
          multiply(strip_ + start * size_, matrix_, used.end - start, size_, size_,
                   spare_ + start * size_);
          std::swap(strip_, spare_);
        } else if (!layout.format.exact()) {
          for (int slot = used.first; slot < used.end; ++slot)
            hadamard(size_, strip_ + slot * size_);
        }
        plane.restore(strip_, kStrip * size_);
        write(job_.values, true, used, first_entry + first);
      }
    });
  }

 private:
  static Span within_strip(Span slots, int first) {
    return {std::max(slots.first - first, 0), std::min(slots.end - first, kStrip)};
  }

  // Calls visit(tile, layout, the wanted slots, the table's entry for slot 0).
  template <class Visit>
  void for_tiles(const Visit& visit) const {
    const int end = job_.first_entry + job_.entries;
    for (int tile = job_.first_entry / kTileSlots; tile * kTileSlots < end; ++tile) {
      const int start = tile * kTileSlots;
      visit(job_.segment.tile_data(tile), job_.segment.tile_layout(tile),
            Span{std::max(job_.first_entry - start, 0), std::min(end - start, kTileSlots)},
            start - job_.first_entry);
    }
  }

  void read_matrix(int offset) const {
    if (job_.segment.basis == nullptr) return;
    PlaneReader(job_.segment.basis + offset, BasisLayout{size_}.matrix())
        .read({0, size_}, {0, size_}, matrix_);
  }

  void add_centres(const std::byte* tile, TileLayout layout, int first_slot, float gain) const {
    const auto* weights =
        reinterpret_cast<const hwy::bfloat16_t*>(tile + layout.centre_weights_offset());
    const std::byte* centres = tile + layout.keys().centres_offset();
    const bool shared = layout.format.key_centres == KeyCentres::kShared;
    for (int slot = 0; slot < kStrip; slot += kLanes) {
      const F32 weight =
          shared ? splat(gain) : load_widened(weights + first_slot + slot) * splat(gain);
      for (int channel = 0; channel < size_; ++channel) {
        const U32 pair = splat_word(centres + 2 * (channel & -2));
        float* const keys = strip_ + channel * kStrip + slot;
        store(hn::MulAdd(channel % 2 == 0 ? low_bf16(pair) : high_bf16(pair), weight, load(keys)),
              keys);
      }
    }
  }

  // The strip is [slot][channel] if `by_slot`, and else [channel][slot]. Its slot 0 is `entry`.
  void write(EntryTable table, bool by_slot, Span used, ptrdiff_t entry) const {
    const bool by_entry = table.channel_stride == 1;
    const int size = size_;
    const float* from = strip_;
    if (by_entry != by_slot) {
      transpose(strip_, by_slot ? kStrip : size, by_slot ? size : kStrip, spare_);
      from = spare_;
    }
    const ptrdiff_t bytes = element_bytes(table.type);
    std::byte* to =
        static_cast<std::byte*>(table.data) + (entry + used.first) * table.entry_stride * bytes;
    if (by_entry) {
      for (int slot = used.first; slot < used.end; ++slot, to += table.entry_stride * bytes) {
        narrow(from + slot * size, size, table.type, to);
      }
      return;
    }
    for (int channel = 0; channel < size; ++channel, to += table.channel_stride * bytes) {
      if (used.end - used.first == kStrip) {
        narrow(from + channel * kStrip, kStrip, table.type, to);
        continue;
      }
      alignas(64) std::byte row[kStrip * sizeof(float)];
      narrow(from + channel * kStrip, kStrip, table.type, row);
      std::memcpy(to, row + used.first * bytes, (used.end - used.first) * bytes);
    }
  }

  const Expansion& job_;
  const int size_;
  float* strip_;
  float* spare_;
  float* matrix_;
  float* ranges_;
};

}  // namespace
}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();

namespace kvkeep::cpu {

template <>
void simd_expand<Target::KV_TARGET_ID>(const Expansion& expansion) {
  if (expansion.entries == 0) return;
  thread_local Scratch scratch;
  KV_TARGET::Expander expander(expansion, scratch);
  if (expansion.keys.data != nullptr) expander.expand_keys();
  if (expansion.values.data != nullptr) expander.expand_values();
}

}  // namespace kvkeep::cpu
