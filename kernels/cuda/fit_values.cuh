// The value plane's steps of kernels/tile_fit.h.
#pragma once

#include "kernels/cuda/plane_job.cuh"

namespace kvkeep::cuda {

// Visits this thread's row, each element times its column's gain.
template <class Visit>
KV_DEVICE void walk_row(const PlaneJob& job, const Fit& state, const Visit& visit) {
  walk(state.by_columns, job.layout.rows, job.columns(),
       [&](int column, float element) { visit(element * state.gains[column]); });
}

KV_DEVICE fit::RowStatistics row_statistics(const PlaneJob& job, const Fit& state) {
  fit::RowStatistics row{0, 0, FLT_MAX, -FLT_MAX};
  walk_row(job, state, [&](float x) {
    row = {row.sum + x, row.squares + x * x, fminf(row.lowest, x), fmaxf(row.highest, x)};
  });
  return row;
}

KV_DEVICE void balance(const PlaneJob& job, const Fit& state) {
  const int line = thread_index();
  state.gains[line] = 1;
  __syncthreads();
  if (line < job.rows()) {
    const fit::RowStatistics row = row_statistics(job, state);
    state.spreads[line] = fit::row_spread(row.sum, row.squares, job.columns());
  }
  __syncthreads();
  if (line < job.columns()) {
    float squares = 0;
    float overlap = 0;
    walk(state.by_rows, job.layout.columns, job.rows(), [&](int row, float element) {
      const float weighted = element * state.spreads[row].precision;
      squares += weighted * element;
      overlap += weighted * state.spreads[row].mean;
    });
    state.gains[line] = fit::column_gain(squares, overlap, job.rows());
  }
  __syncthreads();
}

KV_DEVICE void store_scales(const PlaneJob& job, float magnitude, const Fit& state) {
  const int line = thread_index();
  float peak = 0;
  if (line < job.rows()) walk_row(job, state, [&](float x) { peak = fmaxf(peak, fabsf(x)); });
  peak = block_max(peak);
  if (line < job.layout.columns) {
    const uint32_t scale = line < job.columns()
                               ? pack_bf16(fit::column_scale(state.gains[line], peak, magnitude), 0)
                               : 0;
    store_half(job.target + job.layout.scales_offset(), line, scale);
    if (scale != 0) state.gains[line] = magnitude / bf16_of(scale, 0);
  }
  __syncthreads();
}

// Leaves the ranges that give the codes.
KV_DEVICE void store_ranges(const PlaneJob& job, const Fit& state) {
  const int row = thread_index();
  const float middle = job.layout.middle_code();
  fit::Range range;
  if (row < job.rows()) {
    range = fit::initial_range(row_statistics(job, state), job.columns(), job.layout);
    for (int round = fit::fit_rounds(job.layout.bits); round >= 0; --round) {
      fit::FitSums sums;
      walk_row(job, state, [&](float x) {
        const float c = fit::centred_code(x, range, middle);
        const float y = x - range.centre;
        sums = {sums.c + c, sums.squares + (round > 0 ? c * c : y * y), sums.y + y,
                sums.cy + c * y};
      });
      state.ranges[row] = range;
      range = round > 0 ? fit::refit(range, sums, job.columns(), middle)
                        : fit::unshrunk(range, sums, job.columns(), middle);
    }
  }
  if (row < job.layout.rows) {
    const uint32_t stored = pack_fp16(range.step, range.centre);
    store_half(job.target + job.layout.steps_offset(), row, stored);
    store_half(job.target + job.layout.centres_offset(), row, stored >> 16);
  }
  __syncthreads();
}

// Stores all but the codes. An element of by_rows times its gain rounds to its code in its range.
KV_DEVICE void fit_values(const PlaneJob& job, float magnitude, const Fit& state) {
  balance(job, state);
  store_scales(job, magnitude, state);
  store_ranges(job, state);
}

}  // namespace kvkeep::cuda
