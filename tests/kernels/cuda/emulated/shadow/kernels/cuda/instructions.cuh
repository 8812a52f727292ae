// Found before the real header of this name when the kernels are compiled for the host. It gives
// them CUDA's keywords and built-ins, and each GPU instruction as the PTX manual defines it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/result.h"
#include "kernels/float16.h"
#include "tests/kernels/cuda/emulated/grid.h"

#define KV_DEVICE inline
#define KV_UNROLL
#define KV_UNROLL_BY(count)
#define __global__
#define __launch_bounds__(...)
#define __maxnreg__(count)
#define __grid_constant__ &  // So that run_grid() can call any kernel with a pointer.
#define __shared__ static    // Blocks run one at a time.

namespace kvkeep::cuda {

using emulated::blockDim;
using emulated::blockIdx;
using emulated::dynamic_shared;
using emulated::gridDim;
using emulated::threadIdx;
using std::isfinite;
using std::max;
using std::min;

inline void __syncthreads() { emulated::sync_block(); }
inline void __syncwarp() { emulated::exchange({}); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline void sincospif(float x, float* sine, float* cosine) {
  *sine = std::sin(M_PI * x);
  *cosine = std::cos(M_PI * x);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline float shuffle(float value, int lane) {
  return __uint_as_float(emulated::exchange({__float_as_uint(value)})[lane][0]);
}
inline float shuffle_xor(float value, int lanes) {
  return shuffle(value, threadIdx.x % 32 ^ lanes);
}

inline uint32_t warp_greatest(uint32_t value) {
  return std::ranges::max(emulated::exchange({value}))[0];
}

inline int warp_total(int value) {
  uint32_t total = 0;
  for (const auto& lane : emulated::exchange({static_cast<uint32_t>(value)})) total += lane[0];
  return static_cast<int>(total);
}

inline void mma_fp16(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4]) {
  emulated::multiply_matrices({a[0], a[1], a[2], a[3], b0, b1}, from_fp16, c);
}
inline void mma_bf16(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4]) {
  emulated::multiply_matrices({a[0], a[1], a[2], a[3], b0, b1}, from_bf16, c);
}

inline uint32_t transpose_pairs(uint32_t pair) {
  const auto& lanes = emulated::exchange({pair});
  const unsigned g = threadIdx.x % 32 / 4;
  const unsigned k = threadIdx.x % 4 * 2;
  const auto at = [&](unsigned row) { return lanes[row * 4 + g / 2][0] >> g % 2 * 16 & 0xffff; };
  return at(k) | at(k + 1) << 16;
}

inline uint32_t pack_fp16(float low, float high) {
  return to_fp16(low) | uint32_t{to_fp16(high)} << 16;
}
inline uint32_t pack_bf16(float low, float high) {
  return to_bf16(low) | uint32_t{to_bf16(high)} << 16;
}
inline float low_fp16(uint32_t pair) { return from_fp16(pair); }
inline uint32_t multiply_fp16(uint32_t a, uint32_t b) {
  return pack_fp16(low_fp16(a) * low_fp16(b), low_fp16(a >> 16) * low_fp16(b >> 16));
}

inline float fast_exp2(float x) { return std::exp2(x); }

template <class T>
T load(const void* address) {
  KV_CHECK(reinterpret_cast<uintptr_t>(address) % alignof(T) == 0);
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

inline void start_copy(const void* from, void* to) {
  KV_CHECK((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 16 == 0);
  std::memcpy(to, from, 16);
}
inline void await_copies() {}

inline void prefetch_to_l2(const std::byte* address, int bytes) {
  KV_CHECK(bytes > 0 && (reinterpret_cast<uintptr_t>(address) | bytes) % 16 == 0);
}

inline void await_earlier_kernels() { emulated::note_awaited(); }

}  // namespace kvkeep::cuda
