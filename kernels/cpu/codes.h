// Integer dot products with the packed codes of a tiled plane.
//
// A band of a plane is the rows that share words. Each column has a few slices in it, each of which
// one instruction multiplies by a word of factors. Codes of up to 4 bits go four to a slice,
// against factors of 8 bits. Those would double the error of 8-bit codes, which therefore go two to
// a slice, against factors of 16 bits.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/lanes.h"
#include "kernels/tile_layout.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {

inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<int16_t> kI16;

// On x86 the sums are in assembly, since GCC reassociates intrinsics until they spill.

// sum + the dot product of each lane's pair of signed 16-bit integers.
HWY_INLINE I32 dot_shorts(I32 sum, U32 a, U32 b) {
#if defined(KV_TARGET_AVX512BF16) || defined(KV_TARGET_AVX512VNNI)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#elif defined(KV_TARGET_AVX2) || defined(KV_TARGET_AVX512)
  I32 products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum.raw), "=&v"(products.raw)
      : "v"(a.raw), "v"(b.raw));
  return sum;
#elif HWY_TARGET == HWY_NEON
  const auto low = [](U32 pairs) HWY_ATTR { return vreinterpret_s16_u16(vmovn_u32(pairs.raw)); };
  const auto high = [](U32 pairs)
                        HWY_ATTR { return vreinterpret_s16_u16(vshrn_n_u32(pairs.raw, 16)); };
  return I32(vmlal_s16(vmlal_s16(sum.raw, low(a), low(b)), high(a), high(b)));
#else
  const auto high = [](U32 pairs) { return hn::ShiftRight<16>(hn::BitCast(kI32, pairs)); };
  return sum + high(a) * high(b) + high(hn::ShiftLeft<16>(a)) * high(hn::ShiftLeft<16>(b));
#endif
}

// Without VNNI, it is faster to add up products in 16 bits for as long as those can hold them.
#if defined(KV_TARGET_AVX2) || defined(KV_TARGET_AVX512)
inline constexpr bool kShortSums = true;
#else
inline constexpr bool kShortSums = false;
#endif

// For a register of columns of a 3-bit band: their bits of the shared words, at the foot of each
// nibble. `words` are those of the 16 columns that the register starts `lane` columns into.
HWY_INLINE U32 load_shared_bits(const std::byte* words, int lane) {
#if HWY_TARGET == HWY_AVX3
  const U32 twice{_mm512_maskz_broadcast_i64x4(
      0xFF, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(words)))};
  return twice >> hn::ShiftRight<2>(hn::And(hn::Iota(kU32, lane), hn::Set(kU32, 8)));
#else
  const U32 shared = load_words(words + 4 * (lane % 8));
  return lane < 8 ? shared : hn::ShiftRight<2>(shared);
#endif
}

template <int kBits>
struct Codes {
  // Codes of 3 bits are widened to nibbles.
  static constexpr int kFieldBits = round_up(kBits, 2);
  static constexpr int kBandRows = kBits == 3 ? 16 : 32 / kBits;
  static constexpr int kFactorBytes = kBits == 8 ? 2 : 1;
  static constexpr int kSlices = kBandRows * kFactorBytes / 4;
  // The registers of floats that make one register of factors.
  static constexpr int kPacked = 4 / kFactorBytes;
  static constexpr int kLargestCode = (1 << kBits) - 1;

  // A partial sum takes this many bands. If that is a limit, it must then be widened.
  static constexpr bool kLimited = kShortSums && kBits < 8;
  static constexpr int kBandsPerSum =
      kLimited ? INT16_MAX / (2 * kSlices * kLargestCode * INT8_MAX) : INT16_MAX;

  static constexpr int largest_factor(int rows) {
    return kBits < 8 ? INT8_MAX : std::min(INT16_MAX, INT32_MAX / kLargestCode / rows);
  }

  // Takes the factors from the low bits of each lane, and puts them in the slices' order.
  static HWY_INLINE U32 pack(const U32 (&factors)[kPacked]) {
    const auto shorts = [&](int at) HWY_ATTR {
      return hn::ConcatEven(kU16, hn::BitCast(kU16, factors[at + 1]),
                            hn::BitCast(kU16, factors[at]));
    };
    if constexpr (kBits == 8) {
      return hn::BitCast(kU32, shorts(0));
    } else {
      const U8 bytes =
          hn::ConcatEven(kU8, hn::BitCast(kU8, shorts(2)), hn::BitCast(kU8, shorts(0)));
      return hn::BitCast(kU32, hn::TableLookupBytes(bytes, hn::LoadDup128(kU8, kByteRows.data())));
    }
  }

  // A slice in which every code is `code`.
  static HWY_INLINE U32 filled(uint32_t code) {
    return hn::Set(kU32, code * (kBits == 8 ? 0x00010001 : 0x01010101));
  }

  static HWY_INLINE U32 slice(U32 words, int index) {
    return hn::And(index == 0 ? words : hn::ShiftRightSame(words, index * kFieldBits),
                   filled(kLargestCode));
  }

  // The second word of widen_three_bits().
  static HWY_INLINE U32 later_rows(U32 own, U32 shared) {
    const U32 tops = hn::ShiftRight<1>(own);
    return hn::Xor(hn::And(hn::Xor(tops, shared), hn::Set(kU32, 0x33333333)), tops);
  }

  static HWY_INLINE I32 add_products(I32 sum, U32 codes, U32 factors) {
#if defined(KV_TARGET_AVX2) || defined(KV_TARGET_AVX512)
    if constexpr (kLimited) {
      I32 products;
      asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
          : "+v"(sum.raw), "=&v"(products.raw)
          : "v"(codes.raw), "v"(factors.raw));
      return sum;
    }
#endif
    if constexpr (kBits == 8) return dot_shorts(sum, codes, factors);
    return dot_bytes(sum, hn::BitCast(kU8, codes), hn::BitCast(kI8, factors));
  }

  static HWY_INLINE I32 add_sum(I32 total, I32 sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Or GCC keeps each sum twice in the loop before, with lanes of two widths, and spills.
    asm("" : "+v"(sum.raw));
#endif
#if defined(KV_TARGET_AVX2) || defined(KV_TARGET_AVX512)
    if constexpr (kLimited) {
      I32 unused = hn::Zero(kI32);
      sum = hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, sum), hn::Set(kI16, 1), unused,
                                          unused);
    }
#endif
    return total + sum;
  }

 private:
  // For each of 16 bytes of factors, the row whose code it meets.
  static constexpr std::array<uint8_t, 16> kByteRows = [] {
    constexpr PlaneLayout kLayout{kFieldBits, 16, 1};
    std::array<uint8_t, 16> rows{};
    for (int row = 0; row < 16; ++row) {
      const int shift = kLayout.code_shift(row);
      rows[4 * (kLayout.word_index(row, 0) * 8 / kFieldBits + shift % 8 / kFieldBits) + shift / 8] =
          row;
    }
    return rows;
  }();
};

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
