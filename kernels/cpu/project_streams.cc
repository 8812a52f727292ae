// A product with a few tokens, at the speed of memory. A task reads its weights as two long
// sequential streams, fetched far enough ahead to cover the memory's latency.
#include <algorithm>
#include <type_traits>

#include "kernels/cpu/project_steps.h"
#include "kernels/cpu/widen.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr int kStreams = 2;  // For SwiGLU, the gate and the up rows.
constexpr int kGroupTokens = 4;
// From this many tokens on, the multiplications cost more than the reading. Where the processor has
// them, pairs of bf16 take half as many, and no widening.
constexpr int kFewestPairedTokens = 4;
constexpr int kPairedGroupTokens = 8;
constexpr int kPairedStep = 2 * kLanes;
constexpr int kPrefetchBytes = 6144;
// Starting the streams costs over a microsecond, so tasks are few and long.
constexpr size_t kTaskBytes = size_t{2} << 20;
constexpr int kMaxTaskOutputs = 4096;

// A task's tokens and sums.
struct Operands {
  const float* input;  // [tokens][width]
  size_t width;
  float* sums;  // [tokens][stride]
  size_t stride;
};

// The next row of each stream, and its place in a token's sums.
template <class Element>
struct Rows {
  const Element* weights[kStreams];
  int places[kStreams];
};

template <int kTokens, class Element>
HWY_INLINE void multiply_rows(const Rows<Element>& rows, const Operands& operands) {
  // One token's sums would wait for each other, unless each vector of a step has its own.
  constexpr int kChains = kTokens == 1 ? 16 / kLanes : 1;
  F32 totals[kStreams * kTokens * kChains];
#pragma GCC unroll 8
  for (F32& total : totals) total = hn::Zero(kF32);
  for (size_t step = 0; step < operands.width; step += 16) {
#pragma GCC unroll 2
    for (int stream = 0; stream < kStreams; ++stream) {
      const Element* from = rows.weights[stream] + step;
      __builtin_prefetch(from + kPrefetchBytes / sizeof(Element));
#pragma GCC unroll 4
      for (int i = 0; i < 16; i += kLanes) {
        const F32 weights = load_widened(from + i);
#pragma GCC unroll 4
        for (int token = 0; token < kTokens; ++token) {
          F32& total = totals[(stream * kTokens + token) * kChains + i / kLanes % kChains];
          const F32 x = hn::Load(kF32, operands.input + token * operands.width + step + i);
          total = hn::MulAdd(weights, x, total);
        }
      }
    }
  }
#pragma GCC unroll 8
  for (int sum = 0; sum < kStreams * kTokens; ++sum) {
    F32 total = totals[sum * kChains];
    for (int chain = 1; chain < kChains; ++chain) total += totals[sum * kChains + chain];
    operands.sums[sum % kTokens * operands.stride + rows.places[sum / kTokens]] =
        sum_of_lanes(total);
  }
}

// The same for bf16 weights, with inputs as bf16 in the first half of their rows.
template <int kTokens, class Element>
HWY_INLINE void multiply_paired_rows(const Rows<Element>& rows, const Operands& operands) {
  F32 totals[kStreams * kTokens];
#pragma GCC unroll 16
  for (F32& total : totals) total = hn::Zero(kF32);
  for (size_t step = 0; step < operands.width; step += kPairedStep) {
    U32 weights[kStreams];
#pragma GCC unroll 2
    for (int stream = 0; stream < kStreams; ++stream) {
      const auto* from = reinterpret_cast<const uint8_t*>(rows.weights[stream] + step);
      __builtin_prefetch(from + kPrefetchBytes);
      weights[stream] = hn::BitCast(kU32, hn::LoadU(kU8, from));
    }
#pragma GCC unroll 8
    for (int token = 0; token < kTokens; ++token) {
      const F32 x = hn::Load(kF32, operands.input + token * operands.width + step / 2);
#pragma GCC unroll 2
      for (int stream = 0; stream < kStreams; ++stream) {
        F32& total = totals[stream * kTokens + token];
        total = dot_bf16(total, weights[stream], hn::BitCast(kU32, x));
      }
    }
  }
#pragma GCC unroll 16
  for (int sum = 0; sum < kStreams * kTokens; ++sum) {
    operands.sums[sum % kTokens * operands.stride + rows.places[sum / kTokens]] =
        sum_of_lanes(totals[sum]);
  }
}

// Either, for any number of tokens, in groups. All but the first find the rows in cache.
template <int kTokens, bool kPairs, class Element>
HWY_INLINE void multiply_groups(const Rows<Element>& rows, Operands operands, int tokens) {
  for (; tokens >= kTokens; tokens -= kTokens) {
    if constexpr (kPairs) {
      multiply_paired_rows<kTokens>(rows, operands);
    } else {
      multiply_rows<kTokens>(rows, operands);
    }
    operands.input += kTokens * operands.width;
    operands.sums += kTokens * operands.stride;
  }
  if constexpr (kTokens > 1) multiply_groups<kTokens / 2, kPairs>(rows, operands, tokens);
}

// `scratch` has room for the tokens' inputs and sums.
template <bool kPairs, class Element>
void project_run(const Projection& projection, Run outputs, float* scratch) {
  const int halves = rows_per_output(projection);
  const int stream_rows = ceil_div(outputs.count, kStreams / halves);
  const int half_rows = output_width(projection);
  const auto rows_at = [&](int step) {
    Rows<Element> rows;
    for (int stream = 0; stream < kStreams; ++stream) {
      const int half = halves == 2 ? stream : 0;
      const int output = std::min((stream - half) * stream_rows + step, outputs.count - 1);
      rows.weights[stream] =
          weight_row<Element>(projection, half * half_rows + outputs.first + output);
      rows.places[stream] = half * outputs.padded() + output;
    }
    return rows;
  };

  // Each task norms the input for itself, which is quicker than getting it from another core.
  const size_t width = input_width(projection);
  const int tokens = projection.tokens;
  for (int token = 0; token < tokens; ++token) {
    float* row = scratch + token * width;
    kPairs ? normalize_to_bf16(projection, token, row) : normalize(projection, token, row);
  }

  const Operands operands{scratch, width, scratch + tokens * width,
                          static_cast<size_t>(halves * outputs.padded())};
  for (int step = 0; step < stream_rows; ++step) {
    multiply_groups<kPairs ? kPairedGroupTokens : kGroupTokens, kPairs>(rows_at(step), operands,
                                                                        tokens);
  }
  finish(projection, {0, tokens}, outputs, operands.sums, operands.stride);
}

}  // namespace

void project_streams(const Projection& projection, ThreadPool& pool, Scratch& scratch) {
  size_t bytes = 0;
  for (const Matrix& part : projection.weights->parts) bytes += part.bytes();
  const int tasks = round_up(std::max<size_t>(bytes / kTaskBytes, 1), pool.threads());
  const int outputs = output_width(projection);
  const int share = std::min(round_up(ceil_div(outputs, tasks), 16), kMaxTaskOutputs);
  const size_t floats = projection.tokens * (input_width(projection) + 2 * share);
  float* memory = scratch.floats(pool.threads() * floats);
  const bool may_pair =
      projection.tokens >= kFewestPairedTokens && input_width(projection) % kPairedStep == 0;
  with_elements(projection.weights->parts.front(), [&](const auto* elements) {
    using Element = ElementOf<decltype(elements)>;
    constexpr bool kPairs = kNativeBf16 && std::is_same_v<Element, hwy::bfloat16_t>;
    const auto work = may_pair ? project_run<kPairs, Element> : project_run<false, Element>;
    pool.run(ceil_div(outputs, share), [&](int index, int thread) {
      const Run run{index * share, std::min(share, outputs - index * share)};
      work(projection, run, memory + thread * floats);
    });
  });
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
