// The key plane's steps of kernels/tile_fit.h. A row is a channel, and a column a token.
#pragma once

#include "kernels/cuda/plane_job.cuh"

namespace kvkeep::cuda {

// Sets the centres to the tokens' mean, with the gains as weights.
KV_DEVICE void average_tokens(const PlaneJob& job, const Fit& state) {
  __syncthreads();
  if (thread_index() < job.rows()) {
    float sum = 0;
    float total = 0;
    walk(state.by_columns, job.layout.rows, job.entries, [&](int token, float x) {
      sum += x * state.gains[token];
      total += state.gains[token];
    });
    state.ranges[thread_index()].centre = sum / total;
  }
  __syncthreads();
}

// Visits this thread's token, less the centres. A thread without one visits nothing.
template <class Visit>
KV_DEVICE void walk_token(const PlaneJob& job, const Fit& state, const Visit& visit) {
  if (thread_index() >= job.entries) return;
  walk(state.by_rows, job.layout.columns, job.rows(),
       [&](int row, float x) { visit(row, x - state.ranges[row].centre); });
}

KV_DEVICE float token_spread(const PlaneJob& job, const Fit& state) {
  float squares = 0;
  walk_token(job, state, [&](int /*row*/, float y) { squares += y * y; });
  return squares;
}

KV_DEVICE void store_key_centres(const PlaneJob& job, float magnitude, const Fit& state) {
  const int line = thread_index();
  state.gains[line] = 1;
  average_tokens(job, state);
  const float spread = state.gains[line] = token_spread(job, state);
  __syncthreads();
  float total = 0;
  for (int token = 0; token < job.entries; ++token) total += state.gains[token];
  __syncthreads();
  state.gains[line] = fit::centre_weight(spread, total / job.entries);
  average_tokens(job, state);
  if (line < job.rows()) {
    const uint32_t centre = pack_bf16(fit::bf16_range(state.ranges[line].centre * magnitude), 0);
    store_half(job.target + job.layout.centres_offset(), line, centre);
    state.ranges[line].centre = bf16_of(centre, 0) / magnitude;
  }
  __syncthreads();
}

// Gives the size of this thread's token.
KV_DEVICE float store_key_steps(const PlaneJob& job, const Fit& state) {
  const int line = thread_index();
  const float size = fit::token_size(token_spread(job, state), job.rows());
  state.gains[line] = 1 / size;
  __syncthreads();
  if (line < job.rows()) {
    float squares = 0;
    walk(state.by_columns, job.layout.rows, job.entries, [&](int token, float x) {
      const float y = (x - state.ranges[line].centre) * state.gains[token];
      squares += y * y;
    });
    const float passed_on =
        job.feedback == nullptr ? 0 : load<float>(job.feedback + job.rows() * job.rows() + line);
    const uint32_t step = pack_fp16(fit::key_step(squares / job.entries, passed_on, job.layout), 0);
    store_half(job.target + job.layout.steps_offset(), line, step);
    state.ranges[line].step = fp16_of(step, 0);
  }
  __syncthreads();
  return size;
}

// Rounds this thread's token, and gives its scale. It leaves u in by_rows, and r in by_columns,
// laid out alike.
KV_DEVICE float round_token(const PlaneJob& job, float divisor, float magnitude, const Fit& state) {
  constexpr int kBlock = 4;
  const int rows = job.rows(), stride = job.layout.columns;
  float* wanted = state.by_rows + thread_index();
  float* rounded = state.by_columns + thread_index();
  float energy = 0;
  float overlap = 0;
  for (int block = 0; block < rows; block += kBlock) {
    float signals[kBlock] = {};  // What the channels so far add to u F,
    float errors[kBlock] = {};   // and to (u - r) F.
    const auto carry = [&](int from, float u, float r) {
      const auto shares = load<Pack<float, kBlock>>(job.feedback + from * rows + block);
      KV_UNROLL
      for (int i = 0; i < kBlock; ++i) {
        signals[i] += u * shares.at[i];
        errors[i] += (u - r) * shares.at[i];
      }
    };
    KV_UNROLL_BY(4)
    for (int from = 0; from < (job.feedback == nullptr ? 0 : block); ++from) {
      carry(from, wanted[from * stride], rounded[from * stride]);
    }
    KV_UNROLL
    for (int i = 0; i < kBlock; ++i) {
      const int row = block + i;
      const fit::Range range = state.ranges[row];
      const float pivot =
          job.feedback == nullptr ? 1 : load<float>(job.feedback + row * rows + row);
      const float u = (wanted[row * stride] - range.centre) / divisor;
      const float r = range.step * fit::centred_code(u + errors[i] / pivot, {range.step, 0},
                                                     job.layout.middle_code());
      wanted[row * stride] = u;
      rounded[row * stride] = r;
      const float signal = signals[i] + u * pivot;
      energy += signal * signal;
      overlap += signal * (signal - errors[i] - (u - r) * pivot);
      if (job.feedback != nullptr) carry(row, u, r);
    }
  }
  return fit::key_scale(divisor, energy, overlap, magnitude);
}

// Stores all but the codes. An element of by_columns, which is now laid out by rows, times its gain
// rounds to its code in its range.
KV_DEVICE void fit_keys(const PlaneJob& job, float magnitude, const Fit& state) {
  const int line = thread_index();
  store_key_centres(job, magnitude, state);
  const float size = store_key_steps(job, state);
  float peak = 0;
  walk_token(job, state,
             [&](int row, float y) { peak = fmaxf(peak, fabsf(y) / state.ranges[row].step); });
  const float divisor = size * fit::overreach(peak / size, job.layout);
  const float scale = line < job.entries ? round_token(job, divisor, magnitude, state) : 0;
  if (line < job.layout.columns) {
    store_half(job.target + job.layout.scales_offset(), line, pack_bf16(scale, 0));
  }
  __syncthreads();
  state.gains[line] = 1;
  state.ranges[line].centre = 0;
  __syncthreads();
}

}  // namespace kvkeep::cuda
