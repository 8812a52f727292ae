// The value plane's steps of kernels/tile_fit.h. A row is a token, and a column a channel.
#pragma once

#include "kernels/cuda/plane_job.cuh"

namespace kvkeep::cuda {

KV_DEVICE void balance(const Elements& elements, FitLines& lines) {
  const int line = thread_index();
  float sum = 0;
  float squares = 0;
  elements.walk_token([&](int /*channel*/, float x) {
    sum += x;
    squares += x * x;
  });
  if (line < kTileSlots) lines.spreads[line] = fit::row_spread(sum, squares, elements.channels);
  __syncthreads();
  float weighted_squares = 0;
  float overlap = 0;
  elements.walk_channel([&](int token, float element) {
    const float weighted = element * lines.spreads[token].precision;
    weighted_squares += weighted * element;
    overlap += weighted * lines.spreads[token].mean;
  });
  lines.gains[line] = fit::column_gain(weighted_squares, overlap, elements.tokens);
  __syncthreads();
}

// Leaves the gains that take an element to x.
KV_DEVICE void store_scales(const PlaneJob& job, float magnitude, const Elements& elements,
                            FitLines& lines) {
  const int line = thread_index();
  float peak = 0;
  elements.walk_token(
      [&](int channel, float x) { peak = fmaxf(peak, fabsf(x * lines.gains[channel])); });
  peak = block_max(peak);
  if (line < job.channels()) {
    const uint32_t scale = pack_bf16(fit::column_scale(lines.gains[line], peak, magnitude), 0);
    store_half(job.target + job.layout.scales_offset(), line, scale);
    lines.gains[line] = magnitude / bf16_of(scale, 0);
  }
  __syncthreads();
}

// Turns the elements into x. Leaves each token's centre in its range, and its inverse step beside.
KV_DEVICE void store_ranges(const PlaneJob& job, const Elements& elements, FitLines& lines) {
  const int row = thread_index();
  const float middle = job.layout.middle_code();
  fit::Range range;
  if (row < job.entries) {
    fit::RowStatistics whole{0, 0, FLT_MAX, -FLT_MAX};
    elements.change_token([&](int channel, float element) {
      const float x = element * lines.gains[channel];
      whole = {whole.sum + x, whole.squares + x * x, fminf(whole.lowest, x),
               fmaxf(whole.highest, x)};
      return x;
    });
    range = fit::initial_range(whole, job.channels(), job.layout);
    for (int round = fit::fit_rounds(job.layout.bits); round >= 0; --round) {
      const float inverse_step = fit::inverse_step(range);
      fit::FitSums sums;
      elements.walk_token([&](int /*channel*/, float x) {
        const float y = x - range.centre;
        const float c = Rounder(y * inverse_step, middle).centred(middle);
        const float squared = round > 0 ? c : y;
        sums = {sums.c + c, sums.squares + squared * squared, sums.y + y, sums.cy + c * y};
      });
      lines.ranges[row] = {inverse_step, range.centre};
      range = round > 0 ? fit::refit(range, sums, job.channels(), middle)
                        : fit::unshrunk(range, sums, job.channels(), middle);
    }
  }
  if (row < job.layout.rows) {
    const uint32_t stored = pack_fp16(range.step, range.centre);
    store_half(job.target + job.layout.steps_offset(), row, stored);
    store_half(job.target + job.layout.centres_offset(), row, stored >> 16);
  }
  __syncthreads();
}

KV_DEVICE void fit_values(const PlaneJob& job, float magnitude, const Elements& elements,
                          FitLines& lines) {
  balance(elements, lines);
  store_scales(job, magnitude, elements, lines);
  store_ranges(job, elements, lines);
  if (thread_index() >= round_up(job.channels(), kLanes)) return;
  for (int first = 0; first < job.layout.rows; first += kSlotStep) {
    uint32_t codes[kSlotStep] = {};
    if (first < job.entries) {
      float run[kSlotStep];
      elements.read_channel(min(thread_index(), job.channels() - 1), first, run);
      KV_UNROLL
      for (int i = 0; i < kSlotStep; ++i) {
        const auto [inverse_step, centre] = lines.ranges[first + i];
        const Rounder rounder((run[i] - centre) * inverse_step, job.layout.middle_code());
        codes[i] = first + i < job.entries ? rounder.code() : 0;
      }
    }
    store_codes(job, first, codes);
  }
}

}  // namespace kvkeep::cuda
