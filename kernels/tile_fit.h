// The quantizer's constants and scalar steps, which the CPU and CUDA share. A device sums over the
// rows and columns that hold entries, never over padding, and packs each plane so:
//
//  1. Divide by plane_magnitude(), so that no square overflows, and rotate or encode the channels.
//  2. Balance. Each column has a gain, at first 1, and x is an element times its gain. Keys first
//     take column_gain() with the default RowSpread, so that both planes start by evening out
//     their tokens. Then kBalanceRounds times: row_spread() of each row, and column_gain().
//  3. Store column_scale() as bf16. From here on, x is the element over its stored scale.
//  4. For each row take initial_range(), and then refit() fit_rounds() times.
//  5. Store the range as fp16, and the codes that centred_code() gives against the stored range.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/tile_layout.h"

namespace kvkeep::fit {

// More rounds of either kind don't lower attention's error: see docs/tile-format.md.
inline constexpr int kBalanceRounds = 1;
KV_HOST_DEVICE constexpr int fit_rounds(int bits) { return bits <= 3 ? 4 : bits == 4 ? 3 : 0; }

// A bf16 whose bits, without the sign, are at least this is not finite.
inline constexpr uint32_t kBf16Infinity = 0x7F80;

KV_HOST_DEVICE inline float smaller(float a, float b) { return a < b ? a : b; }
KV_HOST_DEVICE inline float larger(float a, float b) { return a > b ? a : b; }
KV_HOST_DEVICE inline float clamp(float x, float low, float high) {
  return smaller(larger(x, low), high);
}

// A power of two near the plane's largest element, given that bf16's bits without the sign.
KV_HOST_DEVICE inline float plane_magnitude(uint32_t largest_bits) {
  return ldexpf(1, static_cast<int>(clamp(largest_bits >> 7, 1, 253)) - 127);
}

struct RowSpread {
  float mean = 0;
  float precision = 1;  // 1 / variance
};

// From the sums of x and of x^2. The variance has a floor above those sums' rounding.
KV_HOST_DEVICE inline RowSpread row_spread(float sum, float squares, int count) {
  const float mean = sum / count;
  const float power = squares / count;
  return {mean, 1 / larger(power - mean * mean, 1e-5F * power + 1e-12F)};
}

// The gain under which a column is likeliest, if each row is Gaussian with its RowSpread. With
// zero means this evens out the columns' variances; with large ones, as keys have, it lines the
// column up with them, so that the rows' centres take all of it. The sums are over elements without
// their old gain: `squares` of element^2 * precision, and `overlap` of element * mean * precision.
KV_HOST_DEVICE inline float column_gain(float squares, float overlap, int count) {
  constexpr float kMaxGain = 0x1p20F;
  const float floored = larger(squares, 1e-20F);
  const float half = overlap / (2 * floored);
  const float rest = count / floored;
  const float root = sqrtf(half * half + rest);
  return clamp(half < 0 ? rest / (root - half) : half + root, 1 / kMaxGain, kMaxGain);
}

// `peak` is the plane's largest |x|. Half of kMaxBalanced is left for ranges to grow into. The
// result is a normal bf16.
KV_HOST_DEVICE inline float column_scale(float gain, float peak, float magnitude) {
  return clamp(peak / (gain * (kMaxBalanced / 2)) * magnitude, 0x1p-126F, 0x1.FEp127F);
}

struct Range {
  float step = 0;
  float centre = 0;
};

// Keeps every code's value within kMaxBalanced, with room for rounding to fp16.
KV_HOST_DEVICE inline Range bounded(Range range, float middle_code) {
  constexpr float kLimit = kMaxBalanced * 0.999F;
  const float centre = clamp(range.centre, -kLimit, kLimit);
  return {clamp(range.step, 0, (kLimit - fabsf(centre)) / middle_code), centre};
}

struct RowStatistics {
  float sum = 0;
  float squares = 0;
  float lowest = 0;
  float highest = 0;
};

// The row's extremes. Starting narrower lowers the squared error, but clips just the keys that
// queries pick out. Only at 2 bits is an outlier cut short, lest the others all get one code.
KV_HOST_DEVICE inline Range initial_range(RowStatistics row, int count, PlaneLayout layout) {
  const RowSpread spread = row_spread(row.sum, row.squares, count);
  const float reach = layout.bits == 2 ? 3 / sqrtf(spread.precision) : 2 * kMaxBalanced;
  const float low = larger(row.lowest, spread.mean - reach);
  const float high = smaller(row.highest, spread.mean + reach);
  return bounded({(high - low) / (2 * layout.middle_code()), (high + low) / 2},
                 layout.middle_code());
}

KV_HOST_DEVICE inline float inverse_step(Range range) { return 1 / larger(range.step, 1e-20F); }

// The nearest code to x, less the middle code.
KV_HOST_DEVICE inline float centred_code(float x, Range range, float middle_code) {
  const float code = rintf((x - range.centre) * inverse_step(range) + middle_code);
  return clamp(code, 0, 2 * middle_code) - middle_code;
}

// Sums over a row, with c = centred_code(x) and y = x - centre.
struct FitSums {
  float c = 0;
  float cc = 0;
  float y = 0;
  float cy = 0;
};

// The range with the least squared error for the codes that `range` gave.
KV_HOST_DEVICE inline Range refit(Range range, FitSums sums, int count, float middle_code) {
  const float mean_code = sums.c / count;
  const float code_squares = sums.cc - mean_code * sums.c;  // At least 1/2, if any two differ.
  const float step =
      code_squares > 0.25F ? (sums.cy - mean_code * sums.y) / code_squares : range.step;
  return bounded({step, range.centre + sums.y / count - step * mean_code}, middle_code);
}

}  // namespace kvkeep::fit
