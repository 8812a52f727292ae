// The two planes' quantizers, by the steps of kernels/tile_fit.h.
#pragma once

#include <cstddef>

#include "kernels/cpu/lanes.h"
#include "kernels/tile_layout.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {

// A plane in its stored channels, in units of `magnitude`. Padding is zero, and so drops out of
// most sums by itself.
struct FloatPlane {
  PlaneLayout layout;
  int entries = 0;
  float magnitude = 1;
  float* elements = nullptr;  // [rows][columns]
  float* codes = nullptr;     // As large.

  float* row(int index) const { return elements + index * layout.columns; }
  float* code_row(int index) const { return codes + index * layout.columns; }
};

// These write a plane's steps, centres and scales to `to`, and a whole number to every code. They
// spoil the elements.
void fit_keys(const FloatPlane& plane, const float* feedback, std::byte* to);
void fit_values(const FloatPlane& plane, std::byte* to);

// fit::centred_code() plus the middle code, of y = x - centre.
HWY_INLINE F32 codes_of(F32 y, F32 inverse_step, float middle) {
  const F32 code = hn::Round(hn::MulAdd(y, inverse_step, splat(middle)));
  return hn::Min(hn::Max(code, splat(0)), splat(2 * middle));
}

// These two leave the rounded values in `numbers`.
HWY_INLINE void write_fp16(float* numbers, int count, std::byte* to) {
  const hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> tag;
  for (int i = 0; i < count; i += kLanes) {
    const auto rounded = hn::DemoteTo(tag, load(numbers + i));
    hn::StoreU(rounded, tag, reinterpret_cast<hwy::float16_t*>(to) + i);
    store(hn::PromoteTo(kF32, rounded), numbers + i);
  }
}

HWY_INLINE void write_bf16(float* numbers, int count, std::byte* to) {
  const hn::Rebind<uint16_t, hn::ScalableTag<float>> tag;
  for (int i = 0; i < count; i += kLanes) {
    const U32 rounded = nearest_bf16(load(numbers + i));
    hn::StoreU(hn::TruncateTo(tag, rounded), tag, reinterpret_cast<uint16_t*>(to) + i);
    store(low_bf16(rounded), numbers + i);
  }
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
