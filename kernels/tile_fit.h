// The quantizer's constants and scalar steps, which the CPU and CUDA share. A device sums over the
// rows and columns that hold entries, never over padding. It divides each plane by
// plane_magnitude(), so that no square overflows, and rotates or encodes the channels. Then, for
// keys:
//
//  1. Take the tokens' mean, and then their mean under centre_weight(). Store that as the centres,
//     and subtract what was stored.
//  2. Divide each token by its token_size(), and store each channel's key_step().
//  3. Divide each token by its overreach() too. Call the result u.
//  4. Round channel after channel to r, as BasisEncoder says.
//  5. Store key_scale(), under which the token's errors don't shrink its logits.
//
// For values:
//
//  1. Take row_spread() of each token, and column_gain() of each channel.
//  2. Store column_scale() as bf16. From here on, x is the element over its stored scale.
//  3. For each token take initial_range(), and then refit() fit_rounds() times.
//  4. Store the codes that centred_code() gives, and their unshrunk() range as fp16.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/tile_layout.h"

namespace kvkeep::fit {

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

KV_HOST_DEVICE inline float bf16_range(float x) { return clamp(x, -0x1.FEp127F, 0x1.FEp127F); }

// 1 for all but a token so far from the rest that it would drag the centres along. Both are sums
// of squares about the plain mean: the token's, and the mean of all tokens'.
KV_HOST_DEVICE inline float centre_weight(float spread, float mean_spread) {
  const float share = spread > 4 * mean_spread ? 4 * mean_spread / spread : 1;
  return share * share;
}

KV_HOST_DEVICE inline float token_size(float squares, int channels) {
  return larger(sqrtf(squares / channels), 1e-18F);
}

struct KeyWidth {
  float step;   // The best for a Gaussian of variance 1. At 8 bits, overreach() decides.
  float error;  // The variance that it leaves.
  float slack;  // How many steps beyond the last code an element may lie.
};

KV_HOST_DEVICE constexpr KeyWidth key_width(int bits) {
  if (bits == 2) return {0.9957F, 0.119F, 1.5F};
  if (bits == 3) return {0.586F, 0.0374F, 1};
  return bits == 4 ? KeyWidth{0.3352F, 0.0115F, 0.5F} : KeyWidth{0.02F, 0, 0.5F};
}

// From a channel's mean square, with room for the error that earlier channels pass on to it.
KV_HOST_DEVICE inline float key_step(float power, float passed_on, PlaneLayout layout) {
  const KeyWidth width = key_width(layout.bits);
  return clamp(width.step * sqrtf(power * (1 + 2 * width.error * passed_on)), 1e-4F,
               kMaxBalanced * 0.999F / layout.middle_code());
}

// `peak` is the token's largest element, in its channel's steps.
KV_HOST_DEVICE inline float overreach(float peak, PlaneLayout layout) {
  return larger(1, peak / (layout.middle_code() + key_width(layout.bits).slack));
}

// `divisor` took the token to u. With F the feedback's matrix, `energy` is |u F|^2, and `overlap`
// is u F . r F.
KV_HOST_DEVICE inline float key_scale(float divisor, float energy, float overlap, float magnitude) {
  const float growth = energy > 0 ? clamp(energy / larger(overlap, 1e-30F), 0.5F, 2) : 0;
  return bf16_range(divisor * growth * magnitude);
}

KV_HOST_DEVICE constexpr int fit_rounds(int bits) { return bits == 2 ? 4 : bits == 8 ? 0 : 3; }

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
// zero means this evens out the columns' variances; with large ones it lines the column up with
// them, so that the rows' centres take all of it. The sums are `squares` of element^2 * precision,
// and `overlap` of element * mean * precision.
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

// The row's extremes. Starting narrower measures worse, as real rows have long tails.
// Only at 2 bits is an outlier cut short, lest the others all get one code.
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
  float squares = 0;  // Of c for refit(), and of y for unshrunk().
  float y = 0;
  float cy = 0;
};

// The range with the least squared error for the codes that `range` gave.
KV_HOST_DEVICE inline Range refit(Range range, FitSums sums, int count, float middle_code) {
  const float mean_code = sums.c / count;
  const float code_squares = sums.squares - mean_code * sums.c;  // At least 1/2, if any two differ.
  const float step =
      code_squares > 0.25F ? (sums.cy - mean_code * sums.y) / code_squares : range.step;
  return bounded({step, range.centre + sums.y / count - step * mean_code}, middle_code);
}

// A least-squares range shrinks a row by the share of its variance that is lost, and attention
// averages rounding errors away but not that. This one doesn't.
KV_HOST_DEVICE inline Range unshrunk(Range range, FitSums sums, int count, float middle_code) {
  const float overlap = sums.cy - sums.c * sums.y / count;
  const float squares = sums.squares - sums.y * sums.y / count;
  const float step = overlap > range.step / 8
                         ? clamp(squares / overlap, range.step / 2, 2 * range.step)
                         : range.step;
  return bounded({step, range.centre + (sums.y - step * sums.c) / count}, middle_code);
}

}  // namespace kvkeep::fit
