// The key plane's steps of kernels/tile_fit.h. A row is a channel, and a column a token.
#pragma once

#include "kernels/cuda/plane_job.cuh"

namespace kvkeep::cuda {

// Sets this thread's token's gain, which is zero in the padding.
KV_DEVICE void set_token_gain(const Elements& elements, float gain, FitLines& lines) {
  lines.gains[thread_index()] = thread_index() < elements.tokens ? gain : 0;
  __syncthreads();
}

KV_DEVICE float total_token_gain(const FitLines& lines) {
  float total = 0;
  KV_UNROLL
  for (int first = 0; first < kTileSlots; first += kLanes)
    total += lines.gains[first + lane_index()];
  return warp_sum(total);
}

// This thread's channel's mean, with the gains as weights.
KV_DEVICE float channel_mean(const Elements& elements, const FitLines& lines) {
  float sum = 0;
  elements.walk_channel([&](int token, float x) { sum += x * lines.gains[token]; });
  return sum / total_token_gain(lines);
}

KV_DEVICE void store_key_centres(const PlaneJob& job, float magnitude, const Elements& elements,
                                 FitLines& lines) {
  const int line = thread_index();
  set_token_gain(elements, 1, lines);
  lines.ranges[line].centre = channel_mean(elements, lines);
  __syncthreads();
  float spread = 0;
  elements.walk_token([&](int channel, float x) {
    const float y = x - lines.ranges[channel].centre;
    spread += y * y;
  });
  set_token_gain(elements, spread, lines);
  const float mean_spread = total_token_gain(lines) / job.entries;
  __syncthreads();
  set_token_gain(elements, fit::centre_weight(spread, mean_spread), lines);
  const uint32_t centre = pack_bf16(fit::bf16_range(channel_mean(elements, lines) * magnitude), 0);
  if (line < job.channels()) store_half(job.target + job.layout.centres_offset(), line, centre);
  lines.ranges[line].centre = bf16_of(centre, 0) / magnitude;
  __syncthreads();
}

// Subtracts the centres, and gives the size of this thread's token. Leaves the channels' steps in
// their ranges, and their inverses in the gains.
KV_DEVICE float store_key_steps(const PlaneJob& job, const Elements& elements, FitLines& lines) {
  const int line = thread_index();
  float spread = 0;
  elements.change_token([&](int channel, float x) {
    const float y = x - lines.ranges[channel].centre;
    spread += y * y;
    return y;
  });
  const float size = fit::token_size(spread, job.channels());
  set_token_gain(elements, 1 / size, lines);
  float squares = 0;
  elements.walk_channel([&](int token, float y) {
    const float scaled = y * lines.gains[token];
    squares += scaled * scaled;
  });
  __syncthreads();
  if (line < job.channels()) {
    const int last_row = job.channels() * job.channels();
    const float passed_on =
        job.feedback == nullptr ? 0 : load<float>(job.feedback + last_row + line);
    const uint32_t step = pack_fp16(fit::key_step(squares / job.entries, passed_on, job.layout), 0);
    store_half(job.target + job.layout.steps_offset(), line, step);
    lines.ranges[line].step = fp16_of(step, 0);
    lines.gains[line] = 1 / fp16_of(step, 0);
  }
  __syncthreads();
  return size;
}

// Rounds this thread's token, a run of kSlotStep channels at a time. In place of each element it
// leaves u and u - r, as two fp16, for the later runs' feedback.
class KeyRounding {
 public:
  KV_DEVICE void round_run(const PlaneJob& job, int first, float divisor, const Elements& elements,
                           const FitLines& lines, uint32_t (&codes)[kSlotStep]) {
    Carried carried;
    if (job.feedback != nullptr) {
      KV_UNROLL_BY(1)
      for (int from = 0; from < first; from += 4) {
        const auto left = *reinterpret_cast<const Quad*>(elements.token(thread_index()) + from);
        KV_UNROLL
        for (int i = 0; i < 4; ++i) {
          carried.add(job.feedback + (from + i) * job.channels() + first, 0, fp16_of(left.at[i], 0),
                      fp16_of(left.at[i], 1));
        }
      }
    }
    const float middle = job.layout.middle_code();
    const float shrink = 1 / divisor;
    float run[kSlotStep];
    elements.read(first, run);
    KV_UNROLL
    for (int i = 0; i < kSlotStep; ++i) {
      const int row = first + i;
      const float* shares =
          job.feedback == nullptr ? nullptr : job.feedback + row * job.channels() + first;
      const float pivot = shares == nullptr ? 1 : load<float>(shares + i);
      const float u = run[i] * shrink;
      const Rounder rounder((u + __fdividef(carried.errors[i], pivot)) * lines.gains[row], middle);
      const float error = u - lines.ranges[row].step * rounder.centred(middle);
      const float signal = carried.signals[i] + u * pivot;
      energy += signal * signal;
      overlap += signal * (signal - carried.errors[i] - error * pivot);
      if (shares != nullptr) carried.add(shares, i + 1, u, error);
      codes[i] = rounder.code();
      run[i] = __uint_as_float(pack_fp16(u, error));
    }
    elements.write(first, run);
  }

  float energy = 0;
  float overlap = 0;

 private:
  // What the channels so far add to a run of u F, and to that of (u - r) F.
  struct Carried {
    float signals[kSlotStep] = {};
    float errors[kSlotStep] = {};

    // `shares` is the run's part of a row of F, which counts from column `first` on.
    KV_DEVICE void add(const float* shares, int first, float u, float error) {
      KV_UNROLL
      for (int quad = 0; quad < kSlotStep; quad += 4) {
        if (quad + 4 <= first) continue;
        const auto four = load<Pack<float, 4>>(shares + quad);
        KV_UNROLL
        for (int i = 0; i < 4; ++i) {
          signals[quad + i] += u * four.at[i];
          errors[quad + i] += error * four.at[i];
        }
      }
    }
  };
};

KV_DEVICE void fit_keys(const PlaneJob& job, float magnitude, const Elements& elements,
                        FitLines& lines) {
  const int line = thread_index();
  store_key_centres(job, magnitude, elements, lines);
  const float size = store_key_steps(job, elements, lines);
  if (line >= round_up(job.layout.columns, kLanes)) return;
  float peak = 0;
  elements.walk_token(
      [&](int channel, float y) { peak = fmaxf(peak, fabsf(y) * lines.gains[channel]); });
  const float divisor = size * fit::overreach(peak / size, job.layout);
  KeyRounding rounding;
  for (int first = 0; first < job.channels(); first += kSlotStep) {
    uint32_t codes[kSlotStep] = {};
    if (line < job.entries) rounding.round_run(job, first, divisor, elements, lines, codes);
    store_codes(job, first, codes);
  }
  if (line >= job.layout.columns) return;
  const float scale = fit::key_scale(divisor, rounding.energy, rounding.overlap, magnitude);
  store_half(job.target + job.layout.scales_offset(), line, pack_bf16(scale, 0));
}

}  // namespace kvkeep::cuda
