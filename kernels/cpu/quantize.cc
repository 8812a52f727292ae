#include "kernels/cpu/quantize.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/float_product.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/rotations.h"
#include "kernels/tile_fit.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Adds up a register's blocks of four lanes.
template <class Tag>
HWY_INLINE void store_block_sum(Tag tag, hn::Vec<Tag> blocks, float* to) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(blocks, tag, to);
  } else {
    const hn::Half<Tag> half;
    store_block_sum(half, hn::LowerHalf(half, blocks) + hn::UpperHalf(half, blocks), to);
  }
}

// Four sums of lanes, for little more than the work of one.
HWY_INLINE void store_four_sums(F32 a, F32 b, F32 c, F32 d, float* to) {
  const auto weave = [](F32 x, F32 y) HWY_ATTR {
    return hn::InterleaveLower(kF32, x, y) + hn::InterleaveUpper(kF32, x, y);
  };
  store_block_sum(kF32, weave(weave(a, c), weave(b, d)), to);
}

// From the words of a 4-bit plane whose codes are under 8.
void narrow_to_three_bits(const std::byte* nibbles, PlaneLayout layout, std::byte* plane) {
  const PlaneLayout wide{4, layout.rows, layout.columns};
  for (int row = 0; row < layout.rows; row += kSlotStep) {
    for (int column = 0; column < layout.columns; column += kSlotStep) {
      uint32_t first[kSlotStep];
      uint32_t second[kSlotStep];
      uint32_t own[kSlotStep];
      uint32_t shared[kSlotStep / 2];
      std::memcpy(first, nibbles + 4 * wide.word_index(row, column), sizeof(first));
      std::memcpy(second, nibbles + 4 * wide.word_index(row + 8, column), sizeof(second));
      for (int i = 0; i < kSlotStep; ++i) own[i] = own_word({first[i], second[i]});
      for (int i = 0; i < kSlotStep / 2; ++i) {
        shared[i] =
            shared_bits({first[i], second[i]}, 0) | shared_bits({first[i + 8], second[i + 8]}, 8);
      }
      std::memcpy(plane + 4 * layout.own_word_index(row, column), own, sizeof(own));
      std::memcpy(plane + 4 * layout.shared_word_index(row, column), shared, sizeof(shared));
    }
  }
}

// Quantizes one plane. Each step sums over all rows before it does the scalar work of any, so that
// the rows' chains of divisions overlap. Padding is zero, and so drops out of most sums by itself.
class PlanePacker {
 public:
  // The first `rows` and `columns` hold entries.
  PlanePacker(PlaneLayout layout, int rows, int columns, Scratch& scratch)
      : layout_(layout), rows_(rows), columns_(columns), width_(layout.columns) {
    elements_ = scratch.floats(layout.rows * (2 * width_ + 9) + 3 * width_);
    spare_ = elements_ + layout.rows * width_;
    gains_ = spare_ + layout.rows * width_;
    squares_ = gains_ + width_;
    overlaps_ = squares_ + width_;
    means_ = overlaps_ + width_;
    precisions_ = means_ + layout.rows;
    steps_ = precisions_ + layout.rows;
    centres_ = steps_ + layout.rows;
    inverse_steps_ = centres_ + layout.rows;
    row_sums_ = inverse_steps_ + layout.rows;
    std::fill_n(gains_, width_, 1.0F);
    std::fill_n(means_, layout.rows, fit::RowSpread().mean);
    std::fill_n(precisions_, layout.rows, fit::RowSpread().precision);
    std::fill_n(steps_, 2 * layout.rows, 0.0F);
  }

  // In both, a null `encoder` stands for the Hadamard matrix.
  bool pack_keys(const std::byte* exact, const float* encoder, std::byte* plane) {
    if (!read(exact, encoder == nullptr ? elements_ : spare_)) return false;
    if (encoder == nullptr) {
      hadamard_columns(layout_.rows, width_, elements_);
    } else {
      multiply_floats({encoder, spare_, elements_, layout_.rows, layout_.rows, width_, true});
    }
    balance_columns();
    pack(plane);
    return true;
  }

  bool pack_values(const std::byte* exact, const float* encoder, std::byte* plane) {
    if (!read(exact, encoder == nullptr ? elements_ : spare_)) return false;
    if (encoder == nullptr) {
      for (int row = 0; row < rows_; ++row) hadamard(width_, row_of(row));
    } else {
      multiply_floats({spare_, encoder, elements_, layout_.rows, width_, width_});
    }
    pack(plane);
    return true;
  }

 private:
  float* row_of(int row) const { return elements_ + row * width_; }
  fit::Range range_of(int row) const { return {steps_[row], centres_[row]}; }
  void set_range(int row, fit::Range range) {
    steps_[row] = range.step;
    centres_[row] = range.centre;
    inverse_steps_[row] = fit::inverse_step(range);
  }
  void keep_sums(int row, std::array<float, 4> sums) {
    std::ranges::copy(sums, row_sums_ + 4 * row);
  }
  template <class Sums>
  Sums kept_sums(int row) const {
    const float* sums = row_sums_ + 4 * row;
    return {sums[0], sums[1], sums[2], sums[3]};
  }
  auto used(int column) const { return hn::Iota(kF32, 0) < splat(columns_ - column); }

  bool read(const std::byte* exact, float* to) {
    const hn::ScalableTag<int16_t> halves;
    auto largest = hn::Zero(halves);
    for (int word = 0; word < layout_.rows / 2 * width_; word += kLanes) {
      const U32 sizes = hn::And(load_words(exact + 4 * word), hn::Set(kU32, 0x7FFF7FFF));
      largest = hn::Max(largest, hn::BitCast(halves, sizes));
    }
    const uint32_t largest_bits = hn::GetLane(hn::MaxOfLanes(halves, largest));
    if (largest_bits >= fit::kBf16Infinity) return false;

    magnitude_ = fit::plane_magnitude(largest_bits);
    const F32 inverse = splat(1 / magnitude_);
    for (int row = 0; row < layout_.rows; row += 2) {
      for (int column = 0; column < width_; column += kLanes) {
        const U32 pairs = load_words(exact + 4 * (row / 2 * width_ + column));
        store(low_bf16(pairs) * inverse, to + row * width_ + column);
        store(high_bf16(pairs) * inverse, to + (row + 1) * width_ + column);
      }
    }
    return true;
  }

  void pack(std::byte* plane) {
    for (int round = 0; round < fit::kBalanceRounds; ++round) {
      measure_rows();
      balance_columns();
    }
    write_scales(plane + layout_.scales_offset());
    start_ranges();
    for (int round = 0; round < fit::fit_rounds(layout_.bits); ++round) refit_ranges();
    write_fp16(steps_, plane + layout_.steps_offset());
    write_fp16(centres_, plane + layout_.centres_offset());
    if (layout_.bits == 3) {
      write_codes({4, layout_.rows, width_}, reinterpret_cast<std::byte*>(spare_));
      narrow_to_three_bits(reinterpret_cast<const std::byte*>(spare_), layout_, plane);
    } else {
      write_codes(layout_, plane);
    }
  }

  void measure_rows() {
    for (int row = 0; row < rows_; ++row) {
      F32 sum = splat(0);
      F32 squares = splat(0);
      for (int column = 0; column < width_; column += kLanes) {
        const F32 x = load(row_of(row) + column) * load(gains_ + column);
        sum += x;
        squares = hn::MulAdd(x, x, squares);
      }
      const auto spread = fit::row_spread(sum_of_lanes(sum), sum_of_lanes(squares), columns_);
      means_[row] = spread.mean;
      precisions_[row] = spread.precision;
    }
  }

  void balance_columns() {
    for (int column = 0; column < width_; column += kLanes) {
      F32 squares = splat(0);
      F32 overlap = splat(0);
      for (int row = 0; row < rows_; ++row) {
        const F32 element = load(row_of(row) + column);
        const F32 weighted = element * splat(precisions_[row]);
        squares = hn::MulAdd(weighted, element, squares);
        overlap = hn::MulAdd(weighted, splat(means_[row]), overlap);
      }
      store(squares, squares_ + column);
      store(overlap, overlaps_ + column);
    }
    for (int column = 0; column < columns_; ++column) {
      gains_[column] = fit::column_gain(squares_[column], overlaps_[column], rows_);
    }
  }

  // Leaves the gains that the rounded scales stand for.
  void write_scales(std::byte* scales) {
    F32 peaks = splat(0);
    for (int row = 0; row < rows_; ++row) {
      F32 row_peaks = splat(0);
      for (int column = 0; column < width_; column += kLanes) {
        row_peaks = hn::Max(row_peaks, hn::Abs(load(row_of(row) + column) * load(gains_ + column)));
      }
      peaks = hn::Max(peaks, row_peaks);
    }
    const float peak = max_of_lanes(peaks);
    for (int column = 0; column < width_; ++column) {
      gains_[column] = fit::column_scale(gains_[column], peak, magnitude_);
    }
    for (int column = 0; column < width_; column += kLanes) {
      store_bf16(load(gains_ + column), scales + 2 * column);
      store(splat(magnitude_) / low_bf16(nearest_bf16(load(gains_ + column))), gains_ + column);
    }
  }

  // Also applies the gains to the elements.
  void start_ranges() {
    for (int row = 0; row < rows_; ++row) {
      F32 sum = splat(0);
      F32 squares = splat(0);
      F32 lowest = splat(kMaxBalanced);
      F32 highest = splat(-kMaxBalanced);
      for (int column = 0; column < width_; column += kLanes) {
        const F32 x = load(row_of(row) + column) * load(gains_ + column);
        store(x, row_of(row) + column);
        sum += x;
        squares = hn::MulAdd(x, x, squares);
        lowest = hn::IfThenElse(used(column), hn::Min(lowest, x), lowest);
        highest = hn::IfThenElse(used(column), hn::Max(highest, x), highest);
      }
      keep_sums(row, {sum_of_lanes(sum), sum_of_lanes(squares), min_of_lanes(lowest),
                      max_of_lanes(highest)});
    }
    for (int row = 0; row < rows_; ++row) {
      set_range(row, fit::initial_range(kept_sums<fit::RowStatistics>(row), columns_, layout_));
    }
  }

  // fit::centred_code() plus the middle code, of y = x - centre.
  static HWY_INLINE F32 codes_of(F32 y, F32 inverse_step, float middle) {
    const F32 code = hn::Round(hn::MulAdd(y, inverse_step, splat(middle)));
    return hn::Min(hn::Max(code, splat(0)), splat(2 * middle));
  }

  void refit_ranges() {
    const float middle = layout_.middle_code();
    for (int row = 0; row < rows_; ++row) {
      const F32 centre = splat(centres_[row]);
      const F32 inverse_step = splat(inverse_steps_[row]);
      F32 sum_c = splat(0);
      F32 sum_cc = splat(0);
      F32 sum_y = splat(0);
      F32 sum_cy = splat(0);
      for (int column = 0; column < width_; column += kLanes) {
        const F32 y = hn::IfThenElseZero(used(column), load(row_of(row) + column) - centre);
        const F32 c =
            hn::IfThenElseZero(used(column), codes_of(y, inverse_step, middle) - splat(middle));
        sum_c += c;
        sum_cc = hn::MulAdd(c, c, sum_cc);
        sum_y += y;
        sum_cy = hn::MulAdd(c, y, sum_cy);
      }
      store_four_sums(sum_c, sum_cc, sum_y, sum_cy, row_sums_ + 4 * row);
    }
    for (int row = 0; row < rows_; ++row) {
      set_range(row, fit::refit(range_of(row), kept_sums<fit::FitSums>(row), columns_, middle));
    }
  }

  // Leaves the rounded values in `per_row`.
  void write_fp16(float* per_row, std::byte* to) const {
    const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> tag;
    auto* halves = reinterpret_cast<hwy::float16_t*>(to);
    for (int row = 0; row < layout_.rows; row += kLanes) {
      const auto rounded = hn::DemoteTo(tag, load(per_row + row));
      hn::StoreU(rounded, tag, halves + row);
      store(hn::PromoteTo(kF32, rounded), per_row + row);
    }
  }

  // `fields` says where the codes go, and may be wider than they are.
  void write_codes(PlaneLayout fields, std::byte* plane) const {
    std::memset(plane, 0, fields.steps_offset());
    const float middle = layout_.middle_code();
    for (int row = 0; row < rows_; ++row) {
      const F32 centre = splat(centres_[row]);
      const F32 inverse_step = splat(fit::inverse_step(range_of(row)));
      const int shift = fields.code_shift(row);
      std::byte* words = plane + 4 * fields.word_index(row, 0);
      for (int column = 0; column < width_; column += kLanes) {
        const F32 code = codes_of(load(row_of(row) + column) - centre, inverse_step, middle);
        const U32 bits = hn::ShiftLeftSame(hn::BitCast(kU32, hn::ConvertTo(kI32, code)), shift);
        store_words(hn::Or(load_words(words + 4 * column), bits), words + 4 * column);
      }
    }
  }

  PlaneLayout layout_;
  int rows_;
  int columns_;
  int width_;
  float magnitude_ = 1;
  float* elements_;  // [layout_.rows][width_]
  float* spare_;     // As large.
  // For each column.
  float* gains_;
  float* squares_;
  float* overlaps_;
  // For each row.
  float* means_;
  float* precisions_;
  float* steps_;
  float* centres_;
  float* inverse_steps_;
  float* row_sums_;  // Four each.
};

}  // namespace

bool quantize_tile(const std::byte* exact, int entries, TileLayout layout,
                   const BasisEncoder& encoder, std::byte* tile) {
  thread_local Scratch scratch;
  const int head_size = layout.format.head_size;
  const TileLayout exact_layout{{.head_size = layout.format.head_size}, layout.slots};
  return PlanePacker(layout.keys(), head_size, entries, scratch)
             .pack_keys(exact, encoder.keys, tile) &&
         PlanePacker(layout.values(), entries, head_size, scratch)
             .pack_values(exact + exact_layout.values_offset(), encoder.values,
                          tile + layout.values_offset());
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
