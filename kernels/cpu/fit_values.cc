#include <algorithm>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/plane_fit.h"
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

// A row is a token. Each step sums over all rows before it does the scalar work of any, so that the
// rows' chains of divisions overlap.
class ValueFit {
 public:
  ValueFit(const FloatPlane& plane, Scratch& scratch)
      : plane_(plane), rows_(plane.entries), columns_(plane.layout.columns) {
    gains_ = scratch.floats(2 * columns_);
    overlaps_ = gains_ + columns_;
  }

  void write(std::byte* to) {
    const PlaneLayout layout = plane_.layout;
    balance_columns();
    write_scales(to + layout.scales_offset());
    start_ranges();
    for (int round = 0; round < fit::fit_rounds(layout.bits); ++round) round_rows<false>();
    round_rows<true>();
    std::fill(plane_.code_row(rows_), plane_.code_row(layout.rows), 0.0F);
    write_fp16(steps_, layout.rows, to + layout.steps_offset());
    write_fp16(centres_, layout.rows, to + layout.centres_offset());
  }

 private:
  void set_range(int row, fit::Range range) {
    steps_[row] = range.step;
    centres_[row] = range.centre;
    inverse_steps_[row] = fit::inverse_step(range);
  }

  void balance_columns() {
    fit::RowSpread spreads[kTileSlots];
    for (int row = 0; row < rows_; ++row) {
      F32 sum = splat(0);
      F32 squares = splat(0);
      for (int column = 0; column < columns_; column += kLanes) {
        const F32 x = load(plane_.row(row) + column);
        sum += x;
        squares = hn::MulAdd(x, x, squares);
      }
      store_four_sums(sum, squares, sum, squares, sums_[row]);
    }
    for (int row = 0; row < rows_; ++row) {
      spreads[row] = fit::row_spread(sums_[row][0], sums_[row][1], columns_);
    }
    for (int column = 0; column < columns_; column += kLanes) {
      F32 squares = splat(0);
      F32 overlap = splat(0);
      for (int row = 0; row < rows_; ++row) {
        const F32 element = load(plane_.row(row) + column);
        const F32 weighted = element * splat(spreads[row].precision);
        squares = hn::MulAdd(weighted, element, squares);
        overlap = hn::MulAdd(weighted, splat(spreads[row].mean), overlap);
      }
      store(squares, gains_ + column);
      store(overlap, overlaps_ + column);
    }
    for (int column = 0; column < columns_; ++column) {
      gains_[column] = fit::column_gain(gains_[column], overlaps_[column], rows_);
    }
  }

  // Leaves the gains that the rounded scales stand for.
  void write_scales(std::byte* scales) {
    F32 peaks = splat(0);
    for (int row = 0; row < rows_; ++row) {
      F32 row_peaks = splat(0);
      for (int column = 0; column < columns_; column += kLanes) {
        row_peaks =
            hn::Max(row_peaks, hn::Abs(load(plane_.row(row) + column) * load(gains_ + column)));
      }
      peaks = hn::Max(peaks, row_peaks);
    }
    const float peak = max_of_lanes(peaks);
    for (int column = 0; column < columns_; ++column) {
      gains_[column] = fit::column_scale(gains_[column], peak, plane_.magnitude);
    }
    write_bf16(gains_, columns_, scales);
    for (int column = 0; column < columns_; column += kLanes) {
      store(splat(plane_.magnitude) / load(gains_ + column), gains_ + column);
    }
  }

  // Also applies the gains to the elements.
  void start_ranges() {
    for (int row = 0; row < rows_; ++row) {
      F32 sum = splat(0);
      F32 squares = splat(0);
      F32 lowest = splat(kMaxBalanced);
      F32 highest = splat(-kMaxBalanced);
      for (int column = 0; column < columns_; column += kLanes) {
        const F32 x = load(plane_.row(row) + column) * load(gains_ + column);
        store(x, plane_.row(row) + column);
        sum += x;
        squares = hn::MulAdd(x, x, squares);
        lowest = hn::Min(lowest, x);
        highest = hn::Max(highest, x);
      }
      store_four_sums(sum, squares, sum, squares, sums_[row]);
      sums_[row][2] = min_of_lanes(lowest);
      sums_[row][3] = max_of_lanes(highest);
    }
    for (int row = 0; row < rows_; ++row) {
      const auto [sum, squares, lowest, highest] = sums_[row];
      set_range(row, fit::initial_range({sum, squares, lowest, highest}, columns_, plane_.layout));
    }
  }

  // Fits each row's range to its codes, which the last round keeps.
  template <bool kLast>
  void round_rows() {
    const float middle = plane_.layout.middle_code();
    for (int row = 0; row < rows_; ++row) {
      const F32 centre = splat(centres_[row]);
      const F32 inverse_step = splat(inverse_steps_[row]);
      F32 sum_c = splat(0);
      F32 squares = splat(0);
      F32 sum_y = splat(0);
      F32 sum_cy = splat(0);
      for (int column = 0; column < columns_; column += kLanes) {
        const F32 y = load(plane_.row(row) + column) - centre;
        const F32 code = codes_of(y, inverse_step, middle);
        if constexpr (kLast) store(code, plane_.code_row(row) + column);
        const F32 c = code - splat(middle);
        sum_c += c;
        squares = kLast ? hn::MulAdd(y, y, squares) : hn::MulAdd(c, c, squares);
        sum_y += y;
        sum_cy = hn::MulAdd(c, y, sum_cy);
      }
      store_four_sums(sum_c, squares, sum_y, sum_cy, sums_[row]);
    }
    constexpr auto kFit = kLast ? fit::unshrunk : fit::refit;
    for (int row = 0; row < rows_; ++row) {
      const auto [c, squares, y, cy] = sums_[row];
      set_range(row, kFit({steps_[row], centres_[row]}, {c, squares, y, cy}, columns_, middle));
    }
  }

  FloatPlane plane_;
  int rows_;
  int columns_;
  // For each column.
  float* gains_;
  float* overlaps_;
  // For each row.
  float steps_[kTileSlots] = {};
  float centres_[kTileSlots] = {};
  float inverse_steps_[kTileSlots] = {};
  float sums_[kTileSlots][4] = {};
};

}  // namespace

void fit_values(const FloatPlane& plane, std::byte* to) {
  thread_local Scratch scratch;
  ValueFit(plane, scratch).write(to);
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
