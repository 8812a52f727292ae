#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "base/thread_pool.h"
#include "compress/quant/bases.h"
#include "compress/quant/moment.h"
#include "runtime/model.h"

namespace kvkeep {

// Attention rests on a text's first tokens, which are like no others and are never quantized.
inline constexpr int kUnusualTokens = 16;

// The running second moments of one KV head.
class HeadStatistics {
 public:
  HeadStatistics(const ModelConfig& config, int kv_head);

  // `qkv` is [tokens][qkv_width], after RoPE, from position 0. Each token counts `weight` times.
  void add(std::span<const float> qkv, double weight);

  // `outputs` has output_moments() of the head's group.
  HeadMoments moments(std::span<const std::vector<double>> outputs);

 private:
  void add_queries(std::span<const float> qkv);
  void add_keys(std::span<const float> qkv);
  void add_values(std::span<const float> qkv);
  // `head` counts through a row's queries, keys and values.
  std::span<const float> vector_of(std::span<const float> qkv, int token, int head) const;

  const ModelConfig* config_;
  int kv_head_;
  double weight_ = 1;  // Of the tokens that are being added.
  Moment queries_;     // Turned back to position 0.
  Moment keys_;        // About their tile's mean, and turned back by their tile's position.
  Moment values_;
  Moment oscar_queries_;
  Moment oscar_values_;
};

// For each query head, W^T W over the columns of the output projection that read it.
Result<std::vector<std::vector<double>>> output_moments(const Model& model, int layer,
                                                        ThreadPool& pool);

}  // namespace kvkeep
