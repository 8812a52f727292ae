// Every GPU instruction that the kernels need and plain C++ lacks. The tests replace this one
// header with a host emulation, and so run the kernels' own source without a GPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#define KV_DEVICE __device__ __forceinline__
#define KV_UNROLL _Pragma("unroll")
#define KV_PRAGMA(words) _Pragma(#words)
#define KV_UNROLL_BY(count) KV_PRAGMA(unroll count)

namespace kvkeep::cuda {

// Warp-wide operations. All 32 lanes take part.

KV_DEVICE float shuffle(float value, int lane) { return __shfl_sync(~0U, value, lane); }
KV_DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(~0U, value, lanes); }
KV_DEVICE uint32_t warp_greatest(uint32_t value) { return __reduce_max_sync(~0U, value); }
KV_DEVICE int warp_total(int value) { return __reduce_add_sync(~0U, value); }

// d = a * b + c, for a of 16 x 16, b of 16 x 8 and c and d of 16 x 8. With g = lane / 4 and
// k = lane % 4 * 2, a lane holds a[g][k, k+1], a[g+8][k, k+1], a[g][k+8, k+9] and a[g+8][k+8, k+9];
// b[k, k+1][g] and b[k+8, k+9][g]; c[g][k], c[g][k+1], c[g+8][k] and c[g+8][k+1].
#define KV_MMA(type)                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
KV_DEVICE void mma_fp16(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4]) {
  KV_MMA("f16");
}
KV_DEVICE void mma_bf16(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, float (&c)[4]) {
  KV_MMA("bf16");
}
#undef KV_MMA

// Transposes an 8 x 8 matrix of 16-bit numbers, of which a lane holds [g][k, k+1].
KV_DEVICE uint32_t transpose_pairs(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Pairs of 16-bit floats, the first in the low half.

KV_DEVICE uint32_t pack_fp16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
KV_DEVICE uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
KV_DEVICE float low_fp16(uint32_t pair) { return __half2float(__ushort_as_half(pair)); }
KV_DEVICE uint32_t multiply_fp16(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

KV_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Memory. Addresses are global, and aligned to the type.

template <class T>
KV_DEVICE T load(const void* address) {
  __builtin_assume(__isGlobal(address));
  return *static_cast<const T*>(address);
}

// The block's Launch::shared_bytes, aligned to 16.
KV_DEVICE float* dynamic_shared() {
  extern __shared__ float4 memory[];
  return reinterpret_cast<float*>(memory);
}

// Copies 16 bytes to shared memory, in the background until this thread calls await_copies().
KV_DEVICE void start_copy(const void* from, void* to) {
  const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
}
KV_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A hint, by the whole warp. The address and the size are multiples of 16.
KV_DEVICE void prefetch_to_l2(const std::byte* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
  }
#else
  for (int offset = threadIdx.x % 32 * 64; offset < bytes; offset += 32 * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address + offset));
  }
#endif
}

// From sm_90 on, a kernel starts while the one before still runs, and may read its staged jobs and
// prefetch. This waits for the earlier kernels' results, and lets the next kernel start likewise.
KV_DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace kvkeep::cuda
