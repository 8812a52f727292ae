// Highway, for a source that CMake compiles once for each Target, with KV_TARGET naming a namespace
// for it. The Device is such a source too, so kernels are plain functions that call each other, and
// the only dispatch is make_device(). After all its includes, a source or header has
//
//     HWY_BEFORE_NAMESPACE();
//     namespace kvkeep::cpu::KV_TARGET {
//     ...
//     }  // namespace kvkeep::cpu::KV_TARGET
//     HWY_AFTER_NAMESPACE();
//
// Only code between those macros gets the target's instructions, so inline functions that targets
// share, such as the standard library's, run anywhere. A lambda that uses vectors needs HWY_ATTR.
#pragma once

#if defined(KV_TARGET_AVX512BF16) || defined(KV_TARGET_AVX512VNNI) || defined(KV_TARGET_AVX512)
#define HWY_BASELINE_TARGETS HWY_AVX3
#elif defined(KV_TARGET_AVX2)
#define HWY_BASELINE_TARGETS HWY_AVX2
#elif defined(KV_TARGET_NEONDOT) || defined(KV_TARGET_NEON)
#define HWY_BASELINE_TARGETS HWY_NEON
#else
#define HWY_BROKEN_EMU128 0
#define HWY_BASELINE_TARGETS HWY_EMU128
#endif
#define HWY_COMPILE_ONLY_STATIC

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

// Whole vectors: 64, 32 or 16 bytes.
inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<uint8_t> kU8;
inline constexpr hn::ScalableTag<int8_t> kI8;
using F32 = hn::Vec<hn::ScalableTag<float>>;
using I32 = hn::Vec<hn::ScalableTag<int32_t>>;
using U32 = hn::Vec<hn::ScalableTag<uint32_t>>;
using U8 = hn::Vec<hn::ScalableTag<uint8_t>>;
using I8 = hn::Vec<hn::ScalableTag<int8_t>>;

inline constexpr int kLanes = HWY_MAX_BYTES / 4;  // Of 32 bits.
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_EMU128 ? 16 : 32;

// Whether dot_bf16() is one instruction, and so faster than widening once and multiplying floats.
#if defined(KV_TARGET_AVX512BF16)
inline constexpr bool kNativeBf16 = true;
#else
inline constexpr bool kNativeBf16 = false;
#endif

// The extensions are written as assembly. Highway's targets don't enable their intrinsics, and
// GCC 12 surrounds those with copies of the accumulator.

// sum + the dot product of each lane's four bytes. `codes` are at most 127.
HWY_INLINE I32 dot_bytes(I32 sum, U8 codes, I8 weights) {
#if defined(KV_TARGET_AVX512BF16) || defined(KV_TARGET_AVX512VNNI)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(weights.raw));
  return sum;
#elif defined(KV_TARGET_AVX512)
  const __m512i pairs = _mm512_maddubs_epi16(codes.raw, weights.raw);
  return sum + I32{_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))};
#elif defined(KV_TARGET_AVX2)
  const __m256i pairs = _mm256_maddubs_epi16(codes.raw, weights.raw);
  return sum + I32{_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))};
#elif defined(KV_TARGET_NEONDOT)
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sum.raw)
      : "w"(codes.raw), "w"(weights.raw));
  return sum;
#elif defined(KV_TARGET_NEON)
  const int8x16_t small = vreinterpretq_s8_u8(codes.raw);
  const int16x8_t low = vmull_s8(vget_low_s8(small), vget_low_s8(weights.raw));
  return I32(vpadalq_s16(sum.raw, vpaddq_s16(low, vmull_high_s8(small, weights.raw))));
#else
  for (int byte = 0; byte < 4 * kLanes; ++byte) {
    sum.raw[byte / 4] += codes.raw[byte] * weights.raw[byte];
  }
  return sum;
#endif
}

// The first and the second of each lane's pair of bf16.
HWY_INLINE F32 low_bf16(U32 pairs) { return hn::BitCast(kF32, hn::ShiftLeft<16>(pairs)); }
HWY_INLINE F32 high_bf16(U32 pairs) {
  return hn::BitCast(kF32, hn::And(pairs, hn::Set(kU32, 0xFFFF0000)));
}

// sum + the dot product of each lane's pair of bf16.
HWY_INLINE F32 dot_bf16(F32 sum, U32 a, U32 b) {
#if defined(KV_TARGET_AVX512BF16)
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  return hn::MulAdd(high_bf16(a), high_bf16(b), hn::MulAdd(low_bf16(a), low_bf16(b), sum));
#endif
}

// Also takes the line from other cores' caches, which x86's plain prefetch doesn't.
HWY_INLINE void prefetch_to_write(const void* address) {
#if HWY_ARCH_X86
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

HWY_INLINE float sum_of_lanes(F32 vector) { return hn::GetLane(hn::SumOfLanes(kF32, vector)); }

// RmsNorm's factor. `count` is a multiple of 16.
HWY_INLINE float inverse_rms(const float* values, int count, float epsilon) {
  F32 squares = hn::Zero(kF32);
  for (int i = 0; i < count; i += kLanes) {
    const F32 x = hn::LoadU(kF32, values + i);
    squares = hn::MulAdd(x, x, squares);
  }
  return 1 / std::sqrt(sum_of_lanes(squares) / count + epsilon);
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
