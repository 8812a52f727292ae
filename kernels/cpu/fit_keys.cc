#include <algorithm>
#include <numeric>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/plane_fit.h"
#include "kernels/cpu/register_blocks.h"
#include "kernels/tile_fit.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr int kBlockRows = 4;
constexpr int kBlockWidth = kRegisters / 16;

// A row is a channel, and a column a token.
class KeyFit {
 public:
  KeyFit(const FloatPlane& plane, const float* feedback, Scratch& scratch)
      : plane_(plane), feedback_(feedback), rows_(plane.layout.rows), slots_(plane.layout.columns) {
    centres_ = scratch.floats(rows_ * (3 + kBlockWidth * kLanes));
    steps_ = centres_ + rows_;
    inverse_steps_ = steps_ + rows_;
    errors_ = inverse_steps_ + rows_;
  }

  void write(std::byte* to) {
    const PlaneLayout layout = plane_.layout;
    write_centres(to + layout.centres_offset());
    write_steps(to + layout.steps_offset());
    widen_tokens();
    int slot = 0;
    for (; slot + kBlockWidth * kLanes <= slots_; slot += kBlockWidth * kLanes) {
      round_tokens<kBlockWidth>(slot);
    }
    if (slot < slots_) round_tokens<1>(slot);
    for (slot = 0; slot < slots_; ++slot) {
      divisors_[slot] =
          fit::key_scale(divisors_[slot], energies_[slot], overlaps_[slot], plane_.magnitude);
    }
    write_bf16(divisors_, slots_, to + layout.scales_offset());
  }

 private:
  // Sets each token's number to fold(fold(0, row 0), row 1)..., in four chains.
  template <class Fold, class Join>
  HWY_INLINE void fold_rows(float* per_token, const Fold& fold, const Join& join) const {
    for (int slot = 0; slot < slots_; slot += kLanes) {
      F32 chains[4] = {splat(0), splat(0), splat(0), splat(0)};
      for (int row = 0; row < rows_; row += 4) {
        KV_UNROLL for (int i = 0; i < 4; ++i) {
          chains[i] = fold(chains[i], load(plane_.row(row + i) + slot), row + i);
        }
      }
      store(join(join(chains[0], chains[1]), join(chains[2], chains[3])), per_token + slot);
    }
  }

  // Each token's sum of squares about the centres.
  void measure_spreads(float* spreads) const {
    fold_rows(
        spreads,
        [this](F32 sum, F32 x, int row) HWY_ATTR {
          const F32 y = x - splat(centres_[row]);
          return hn::MulAdd(y, y, sum);
        },
        [](F32 a, F32 b) HWY_ATTR { return a + b; });
  }

  void average_tokens(const float* weights) {
    const float total = std::accumulate(weights, weights + plane_.entries, 0.0F);
    for (int row = 0; row < rows_; ++row) {
      F32 sum = splat(0);
      for (int slot = 0; slot < slots_; slot += kLanes) {
        sum = hn::MulAdd(load(plane_.row(row) + slot), load(weights + slot), sum);
      }
      centres_[row] = sum_of_lanes(sum) / total;
    }
  }

  void write_centres(std::byte* to) {
    float weights[kTileSlots] = {};
    float spreads[kTileSlots];
    std::fill_n(weights, plane_.entries, 1.0F);
    average_tokens(weights);
    measure_spreads(spreads);
    const float mean = std::accumulate(spreads, spreads + plane_.entries, 0.0F) / plane_.entries;
    std::transform(spreads, spreads + plane_.entries, weights,
                   [mean](float spread) { return fit::centre_weight(spread, mean); });
    if (*std::min_element(weights, weights + plane_.entries) < 1) average_tokens(weights);

    for (int row = 0; row < rows_; ++row) {
      centres_[row] = fit::bf16_range(centres_[row] * plane_.magnitude);
    }
    write_bf16(centres_, rows_, to);
    for (int row = 0; row < rows_; ++row) centres_[row] /= plane_.magnitude;
  }

  // Also centres the tokens, and divides them by their sizes.
  void write_steps(std::byte* to) {
    measure_spreads(divisors_);
    for (int slot = 0; slot < plane_.entries; ++slot) {
      divisors_[slot] = fit::token_size(divisors_[slot], rows_);
      gains_[slot] = 1 / divisors_[slot];
    }
    for (int row = 0; row < rows_; ++row) {
      F32 squares = splat(0);
      for (int slot = 0; slot < slots_; slot += kLanes) {
        const F32 y = (load(plane_.row(row) + slot) - splat(centres_[row])) * load(gains_ + slot);
        store(y, plane_.row(row) + slot);
        squares = hn::MulAdd(y, y, squares);
      }
      steps_[row] = sum_of_lanes(squares) / plane_.entries;
    }
    for (int row = 0; row < rows_; ++row) {
      const float passed_on = feedback_ == nullptr ? 0 : feedback_[rows_ * rows_ + row];
      steps_[row] = fit::key_step(steps_[row], passed_on, plane_.layout);
    }
    write_fp16(steps_, rows_, to);
    for (int row = 0; row < rows_; ++row) inverse_steps_[row] = 1 / steps_[row];
  }

  // Leaves gains that take the elements to u.
  void widen_tokens() {
    fold_rows(
        gains_,
        [this](F32 peak, F32 y, int row)
            HWY_ATTR { return hn::Max(peak, hn::Abs(y) * splat(inverse_steps_[row])); },
        [](F32 a, F32 b) HWY_ATTR { return hn::Max(a, b); });
    for (int slot = 0; slot < slots_; ++slot) {
      const float overreach = fit::overreach(gains_[slot], plane_.layout);
      divisors_[slot] *= overreach;
      gains_[slot] = 1 / overreach;
    }
  }

  // What the channels so far add to a block's: to u F, and to (u - r) F.
  template <int kWidth>
  struct Carried {
    F32 signal[kBlockRows][kWidth];
    F32 error[kBlockRows][kWidth];
  };

  template <int kWidth>
  HWY_INLINE void carry(int from, int block, int first, int slot, Carried<kWidth>& sums) const {
    KV_UNROLL for (int j = 0; j < kWidth; ++j) {
      const F32 u = load(plane_.row(from) + slot + j * kLanes);
      const F32 error = load(errors_ + (from * kWidth + j) * kLanes);
      KV_UNROLL for (int i = first; i < kBlockRows; ++i) {
        const F32 share = splat(feedback_[from * rows_ + block + i]);
        sums.signal[i][j] = hn::MulAdd(u, share, sums.signal[i][j]);
        sums.error[i][j] = hn::MulAdd(error, share, sums.error[i][j]);
      }
    }
  }

  template <int kWidth>
  void round_tokens(int slot) {
    const float middle = plane_.layout.middle_code();
    const bool fed = feedback_ != nullptr;
    F32 energy[kWidth], lost[kWidth];
    KV_UNROLL for (int j = 0; j < kWidth; ++j) energy[j] = lost[j] = splat(0);
    for (int block = 0; block < rows_; block += kBlockRows) {
      Carried<kWidth> sums;
      KV_UNROLL for (int i = 0; i < kBlockRows; ++i) {
        KV_UNROLL for (int j = 0; j < kWidth; ++j) sums.signal[i][j] = sums.error[i][j] = splat(0);
      }
      for (int from = 0; fed && from < block; ++from) carry(from, block, 0, slot, sums);
      KV_UNROLL for (int i = 0; i < kBlockRows; ++i) {
        const int row = block + i;
        const float pivot = fed ? feedback_[row * rows_ + row] : 1;
        KV_UNROLL for (int j = 0; j < kWidth; ++j) {
          const int at = slot + j * kLanes;
          const F32 u = load(plane_.row(row) + at) * load(gains_ + at);
          const F32 code = codes_of(hn::MulAdd(sums.error[i][j], splat(1 / pivot), u),
                                    splat(inverse_steps_[row]), middle);
          const F32 error = hn::NegMulAdd(code - splat(middle), splat(steps_[row]), u);
          store(u, plane_.row(row) + at);
          store(code, plane_.code_row(row) + at);
          store(error, errors_ + (row * kWidth + j) * kLanes);
          const F32 signal = hn::MulAdd(u, splat(pivot), sums.signal[i][j]);
          energy[j] = hn::MulAdd(signal, signal, energy[j]);
          lost[j] = hn::MulAdd(signal, hn::MulAdd(error, splat(pivot), sums.error[i][j]), lost[j]);
        }
        if (fed) carry(row, block, i + 1, slot, sums);
      }
    }
    KV_UNROLL for (int j = 0; j < kWidth; ++j) {
      store(energy[j], energies_ + slot + j * kLanes);
      store(energy[j] - lost[j], overlaps_ + slot + j * kLanes);
    }
  }

  FloatPlane plane_;
  const float* feedback_;
  int rows_;
  int slots_;
  // For each row.
  float* centres_;
  float* steps_;
  float* inverse_steps_;
  float* errors_;  // u - r, for the tokens that are being rounded.
  // For each token.
  float divisors_[kTileSlots] = {};
  float gains_[kTileSlots] = {};
  float energies_[kTileSlots] = {};
  float overlaps_[kTileSlots] = {};
};

}  // namespace

void fit_keys(const FloatPlane& plane, const float* feedback, std::byte* to) {
  thread_local Scratch scratch;
  KeyFit(plane, feedback, scratch).write(to);
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
