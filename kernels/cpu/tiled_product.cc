// Multiplies by the packed codes. The rows' steps are folded into each vector x, which is then
// rounded to integer factors:
//
//     sum over rows of x * element = (unit * sum of factor * code + offset) * scale
//     offset = sum of x * centre - middle code * unit * sum of factor
//
// The middle code meets the rounded vector and not the true one, so that a weight that rounds to
// zero loses only its element's distance from the centre. Centres that no scale multiplies leave
// the offset, and their sum is added last.
#include <algorithm>

#include "kernels/cpu/codes.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/plane_product.h"
#include "kernels/cpu/register_blocks.h"
#include "kernels/cpu/widen.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Each step handles all the strip's vectors together, since one alone is a long dependent chain.
template <int kBits, int kHeight>
class TiledStrip {
 public:
  static constexpr int kWidest = kRegisters == 32 || kHeight <= 2 ? 4 : 2;

  HWY_INLINE TiledStrip(const PlaneProduct& product, int first, ReadAhead& ahead)
      : product_(product),
        layout_{kBits, product.layout.rows, product.layout.columns},
        first_(first),
        padded_rows_(round_up(product.rows, Code::kPacked * kLanes)),
        factors_(reinterpret_cast<std::byte*>(product.scratch + kHeight * padded_rows_)) {
    F32 offsets[kHeight];
    fold(offsets, ahead);
    round(offsets, ahead);
  }

  template <int kWidth>
  HWY_INLINE void multiply(int column, ReadAhead& ahead) const {
    const std::byte* words = product_.plane + 4 * column;
    const size_t band_bytes = Code::kBandRows * kBits / 8 * layout_.columns;
    const std::byte* factors = factors_;
    I32 totals[kHeight][kWidth];
    clear(totals);
    int left = product_.rows / Code::kBandRows;
    do {
      I32 sums[kHeight][kWidth];
      clear(sums);
      const std::byte* end = words + std::min(left, Code::kBandsPerSum) * band_bytes;
      do {
        ahead.tick<kRowLines<kWidth> * ceil_div(Code::kBandRows * kBits, 32)>();
        add_band(words, column, factors, sums);
        words += band_bytes;
        factors += 4 * Code::kSlices;
      } while (words != end);
      KV_UNROLL for (int i = 0; i < kHeight; ++i) {
        KV_UNROLL for (int j = 0; j < kWidth; ++j) totals[i][j] =
            Code::add_sum(totals[i][j], sums[i][j]);
      }
      left -= Code::kBandsPerSum;
    } while (Code::kLimited && left > 0);
    finish(column, totals);
  }

 private:
  using Code = Codes<kBits>;

  template <class Half>
  HWY_INLINE const Half* metadata(int offset) const {
    return reinterpret_cast<const Half*>(product_.plane + offset);
  }

  HWY_INLINE bool scaled_centres() const { return product_.centres == KeyCentres::kScaled; }

  // Leaves x * step in the scratch, as [row / kLanes][kHeight][kLanes].
  HWY_INLINE void fold(F32 (&offsets)[kHeight], ReadAhead& ahead) {
    const auto* steps = metadata<hwy::float16_t>(layout_.steps_offset());
    const int centres = layout_.centres_offset();
    const bool scaled = scaled_centres();
    const size_t stride = product_.vector_stride;
    const float* vectors = product_.vectors + first_ * stride;
    const int rows = product_.rows;
    float* folded = product_.scratch;
    // The last register of factors may reach past the rows.
    if (rows != padded_rows_) {
      KV_UNROLL for (int i = 1; i <= (Code::kPacked - 1) * kHeight; ++i) {
        store(splat(0), folded + kHeight * padded_rows_ - i * kLanes);
      }
    }
    F32 peaks[kHeight];
    KV_UNROLL for (int i = 0; i < kHeight; ++i) {
      peaks[i] = splat(1e-30F);
      offsets[i] = splat(0);
    }
    for (int row = 0; row < rows; row += kLanes) {
      ahead.tick<kLanes / 4>();
      const F32 step = load_widened(steps + row);
      const F32 centre = scaled ? load_widened(metadata<hwy::float16_t>(centres) + row)
                                : load_widened(metadata<hwy::bfloat16_t>(centres) + row);
      KV_UNROLL for (int i = 0; i < kHeight; ++i, folded += kLanes) {
        const F32 x = load(vectors + i * stride + row);
        store(x * step, folded);
        peaks[i] = hn::Max(peaks[i], hn::Abs(x * step));
        offsets[i] = hn::MulAdd(x, centre, offsets[i]);
      }
    }
    const float per_factor = 1.0F / Code::largest_factor(rows);
    KV_UNROLL for (int i = 0; i < kHeight; ++i) units_[i] = max_of_lanes(peaks[i]) * per_factor;
  }

  HWY_INLINE void round(const F32 (&offsets)[kHeight], ReadAhead& ahead) {
    F32 inverses[kHeight];
    I32 sums[kHeight];
    KV_UNROLL for (int i = 0; i < kHeight; ++i) {
      inverses[i] = splat(1 / units_[i]);
      sums[i] = hn::Zero(kI32);
    }
    const float* folded = product_.scratch;
    for (size_t byte = 0; byte < factor_stride(); byte += 4 * kLanes) {
      ahead.tick<kLanes / 2>();
      KV_UNROLL for (int i = 0; i < kHeight; ++i) {
        U32 rounded[Code::kPacked];
        KV_UNROLL for (int part = 0; part < Code::kPacked; ++part) {
          const F32 x = load(folded + (part * kHeight + i) * kLanes);
          rounded[part] = hn::BitCast(kU32, hn::MulAdd(x, inverses[i], splat(kRoundingShift)));
        }
        const U32 factors = Code::pack(rounded);
        store_words(factors, factors_ + i * factor_stride() + byte);
        sums[i] = Code::add_products(sums[i], Code::filled(1), factors);
      }
      folded += Code::kPacked * kHeight * kLanes;
    }
    KV_UNROLL for (int i = 0; i < kHeight; ++i) {
      const F32 sum = hn::ConvertTo(kF32, Code::add_sum(hn::Zero(kI32), sums[i]));
      const F32 middles = sum * splat(-layout_.middle_code() * units_[i]);
      offsets_[i] = sum_of_lanes(scaled_centres() ? middles + offsets[i] : middles);
      centre_sums_[i] = scaled_centres() ? 0 : sum_of_lanes(offsets[i]);
    }
  }

  HWY_INLINE size_t factor_stride() const { return padded_rows_ * Code::kFactorBytes; }

  template <int kWidth>
  static HWY_INLINE void clear(I32 (&sums)[kHeight][kWidth]) {
    KV_UNROLL for (int i = 0; i < kHeight; ++i) {
      KV_UNROLL for (int j = 0; j < kWidth; ++j) sums[i][j] = hn::Zero(kI32);
    }
  }

  // Slice `index` of register `j` of a block whose first column is `column`, and has `words`.
  template <int kWidth>
  HWY_INLINE U32 load_slice(const std::byte* words, int column, int j, int index) const {
    const U32 own = load_words(words + 4 * kLanes * j);
    if (kBits != 3 || index < 2) return Code::slice(own, index);
    const int start = kWidth * kLanes % 16 == 0 ? 0 : column % 16;
    const int lane = start + j * kLanes;
    const std::byte* shared = words + 4 * (layout_.columns - column) + 2 * (column - start);
    return Code::slice(Code::later_rows(own, load_shared_bits(shared + lane / 16 * 32, lane % 16)),
                       index - 2);
  }

  template <int kWidth>
  HWY_INLINE void add_band(const std::byte* words, int column, const std::byte* factors,
                           I32 (&sums)[kHeight][kWidth]) const {
    KV_UNROLL for (int slice = 0; slice < Code::kSlices; ++slice) {
      U32 codes[kWidth];
      KV_UNROLL for (int j = 0; j < kWidth; ++j) codes[j] =
          load_slice<kWidth>(words, column, j, slice);
      KV_UNROLL for (int i = 0; i < kHeight; ++i) {
        const U32 factor = splat_word(factors + i * factor_stride() + 4 * slice);
        KV_UNROLL for (int j = 0; j < kWidth; ++j) sums[i][j] =
            Code::add_products(sums[i][j], codes[j], factor);
      }
    }
  }

  template <int kWidth>
  HWY_INLINE void finish(int column, const I32 (&totals)[kHeight][kWidth]) const {
    const auto* stored_scales = metadata<hwy::bfloat16_t>(layout_.scales_offset()) + column;
    F32 scales[kWidth];
    KV_UNROLL for (int j = 0; j < kWidth; ++j) scales[j] = load_widened(stored_scales + j * kLanes);
    const auto* stored_weights = reinterpret_cast<const hwy::bfloat16_t*>(product_.centre_weights);
    F32 weights[kWidth];
    KV_UNROLL for (int j = 0; j < kWidth; ++j) {
      weights[j] = product_.centres == KeyCentres::kPerSlot
                       ? load_widened(stored_weights + column + j * kLanes)
                       : splat(1);
    }
    const size_t base_stride = product_.base_stride;
    const size_t output_stride = product_.output_stride;
    const float* base = product_.bases + first_ * base_stride + column;
    float* output = product_.outputs + first_ * output_stride + column;
    KV_UNROLL for (int i = 0; i < kHeight; ++i, base += base_stride, output += output_stride) {
      KV_UNROLL for (int j = 0; j < kWidth; ++j) {
        const F32 sum =
            hn::MulAdd(hn::ConvertTo(kF32, totals[i][j]), splat(units_[i]), splat(offsets_[i]));
        const F32 rest = hn::MulAdd(splat(centre_sums_[i]), weights[j], load(base + j * kLanes));
        store(hn::MulAdd(sum, scales[j], rest), output + j * kLanes);
      }
    }
  }

  const PlaneProduct& product_;
  PlaneLayout layout_;
  int first_;
  int padded_rows_;
  std::byte* factors_;  // [kHeight][factor_stride()]
  float units_[kHeight];
  float offsets_[kHeight];
  float centre_sums_[kHeight];
};

template <int kBits>
struct Width {
  template <int kHeight>
  using Strip = TiledStrip<kBits, kHeight>;

  static void multiply(const PlaneProduct& product) {
    multiply_in_strips<Strip, kRegisters == 32 && !kShortSums ? kMaxStripHeight : 4>(product);
  }
};

}  // namespace

void multiply_tiled(const PlaneProduct& product) {
  switch (product.layout.bits) {
    case 2:
      return Width<2>::multiply(product);
    case 3:
      return Width<3>::multiply(product);
    case 4:
      return Width<4>::multiply(product);
    default:
      return Width<8>::multiply(product);
  }
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
