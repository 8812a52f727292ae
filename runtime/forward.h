// The one forward pass: for prefill, decoding, batches and calibration, on every device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/result.h"
#include "kernels/device.h"
#include "runtime/kv_cache.h"
#include "runtime/model.h"

namespace kvkeep {

// How many tokens of a long input go through the layers together.
inline constexpr int kCpuChunkTokens = 512;
inline constexpr int kGpuChunkTokens = 4096;

// Called before a pass adds to a layer whose open segments hold a full tile or more. It may seal
// some of their entries.
using Sealer = std::function<Status(KvCache& cache, int layer)>;

// Calls `sealer`, if there is one, for each such layer.
Status seal_full_tiles(KvCache& cache, const Sealer& sealer);

// New tokens for one cache. A cache is in a batch at most once.
struct Sequence {
  KvCache* cache = nullptr;
  std::span<const int32_t> ids;    // At least one.
  int logit_rows = 1;              // Logits are wanted for this many of the last tokens.
  const Sealer* sealer = nullptr;  // Null or empty for none.
};

// Memory that grows, and otherwise stays where it is. Growing loses its contents.
class Activations {
 public:
  using Allocate = Result<Buffer> (Device::*)(size_t bytes);

  Status reserve(Device& device, size_t floats, Allocate allocate = &Device::allocate);
  float* data() const { return reinterpret_cast<float*>(memory_.get()); }

 private:
  Buffer memory_;
  size_t floats_ = 0;
};

// The tokens of a ragged batch, sequence after sequence, on their way through the layers.
class Batch {
 public:
  int tokens() const { return tokens_; }

  // Device memory: [tokens()][hidden_size].
  const float* hidden() const { return hidden_.data(); }

  // Device memory: [tokens()][heads.qkv_width()]. From start_layer() on, each row begins with the
  // token's queries after RoPE.
  const float* qkv() const { return qkv_.data(); }

 private:
  friend class Forward;

  struct Run {
    KvCache* cache;
    int first_token;
    int tokens;
    int first_position;
    int logit_rows;
    int open_entries;  // Of the current layer, up to and with this run's own.
  };

  std::vector<Run> runs_;
  int tokens_ = 0;
  Activations hidden_;
  Activations qkv_;
};

// Owns the working memory of passes over a model, which outlives it. One thread at a time.
//
// It doesn't enforce the model's window; prefill() and generate() do. If the device fails in the
// middle of a pass, the batch's caches are of no further use.
class Forward {
 public:
  explicit Forward(const Model& model, int chunk_tokens = kCpuChunkTokens)
      : model_(model), chunk_tokens_(chunk_tokens) {}

  const Model& model() const { return model_; }
  int chunk_tokens() const { return chunk_tokens_; }

  // Adds each sequence's tokens to its cache. Returns the wanted logits in order, as
  // [rows][vocabulary] in host memory that is valid until the next call. Once the buffers have
  // grown, a pass allocates nothing and waits for the device once.
  Result<std::span<const float>> run(std::span<const Sequence> sequences);

  // The same in steps: begin(), then start_layer() and finish_layer() for each layer, then
  // logits(). Many batches can be under way, so that all of them pass one layer before any enters
  // the next; those that share a cache start each layer in the order in which they began.

  // Calls the sealers, which need their caches to have no other batch under way. Then embeds the
  // tokens and gives them their positions.
  Status begin(std::span<const Sequence> sequences, Batch& batch);
  // Computes the queries, and adds the keys and values to the caches' open segments.
  Status start_layer(Batch& batch, int layer);
  // Attends, to closed segments that may have been replaced since start_layer(), and runs the MLP.
  // The last layer first drops from the batch every token whose logits aren't wanted.
  void finish_layer(Batch& batch, int layer);
  // The same in two steps, for calibration, with device memory as Attention has it. In between,
  // the caller may change the output. Neither drops a token.
  void attend(const Batch& batch, int layer, float* output, float* log_sum_exp);
  void finish_layer(Batch& batch, int layer, const float* attended);
  // For `rows` of the tokens that remain. Valid as those of run().
  Result<std::span<const float>> logits(const Batch& batch, int first_row, int rows);

  // begin() and every layer.
  Status run_layers(std::span<const Sequence> sequences, Batch& batch);

 private:
  Status check(std::span<const Sequence> sequences) const;
  AttentionBatch attention_batch(const Batch& batch, int layer);
  void keep_wanted_rows(Batch& batch) const;

  const Model& model_;
  int chunk_tokens_;
  Batch batch_;
  Activations scratch_;  // The attention's output, and then the MLP's.
  Activations logits_;
  Activations host_logits_;
  std::vector<int32_t> ids_;
  std::vector<HeadBatch> heads_;
};

// Fails with kInvalid, naming the first of `ids` that the model has no embedding for.
Status check_vocabulary(const ModelConfig& config, std::span<const int32_t> ids);

// About the memory that passes over chunks of this size need, beside the weights and the caches.
size_t working_bytes(const ModelConfig& config, int chunk_tokens);

}  // namespace kvkeep
