#include "runtime/forward.h"

#include <algorithm>

namespace kvkeep {
namespace {

size_t scratch_width(const ModelConfig& config) {
  return std::max(config.heads.query_heads * config.heads.head_size, config.mlp_size);
}

}  // namespace

Status seal_full_tiles(KvCache& cache, const Sealer& sealer) {
  if (!sealer) return {};
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.open_entries(layer) >= kTileSlots) KV_TRY(sealer(cache, layer));
  }
  return {};
}

Status Activations::reserve(Device& device, size_t floats, Allocate allocate) {
  if (floats <= floats_) return {};
  memory_.reset();
  floats_ = 0;
  KV_ASSIGN(memory_, (device.*allocate)(floats * sizeof(float)));
  floats_ = floats;
  return {};
}

Result<std::span<const float>> Forward::run(std::span<const Sequence> sequences) {
  KV_TRY(run_layers(sequences, batch_));
  return logits(batch_, 0, batch_.tokens());
}

Status Forward::run_layers(std::span<const Sequence> sequences, Batch& batch) {
  KV_TRY(begin(sequences, batch));
  for (int layer = 0; layer < model_.config.layers; ++layer) {
    KV_TRY(start_layer(batch, layer));
    finish_layer(batch, layer);
  }
  return {};
}

Status Forward::check(std::span<const Sequence> sequences) const {
  KV_CHECK(!sequences.empty());
  for (const Sequence& sequence : sequences) {
    KV_CHECK(&sequence.cache->device() == model_.device && !sequence.ids.empty());
    KV_CHECK(sequence.logit_rows >= 0 && sequence.logit_rows <= std::ssize(sequence.ids));
    if (sequence.cache->position() + sequence.ids.size() > kMaxPosition) {
      return fail(ErrorCode::kInvalid, "a sequence can't be longer than {} tokens", kMaxPosition);
    }
    KV_TRY(check_vocabulary(model_.config, sequence.ids));
  }
  return {};
}

Status Forward::begin(std::span<const Sequence> sequences, Batch& batch) {
  KV_TRY(check(sequences));
  const ModelConfig& config = model_.config;
  Device& device = *model_.device;

  ids_.clear();
  for (const Sequence& sequence : sequences) {
    if (sequence.sealer != nullptr) KV_TRY(seal_full_tiles(*sequence.cache, *sequence.sealer));
    ids_.insert(ids_.end(), sequence.ids.begin(), sequence.ids.end());
  }
  KV_TRY(batch.hidden_.reserve(device, ids_.size() * config.hidden_size));
  KV_TRY(batch.qkv_.reserve(device, ids_.size() * config.heads.qkv_width()));
  KV_TRY(scratch_.reserve(device, ids_.size() * scratch_width(config)));

  batch.runs_.clear();
  batch.tokens_ = 0;
  for (const Sequence& sequence : sequences) {
    const int tokens = static_cast<int>(sequence.ids.size());
    batch.runs_.push_back({.cache = sequence.cache,
                           .first_token = batch.tokens_,
                           .tokens = tokens,
                           .first_position = sequence.cache->position(),
                           .logit_rows = sequence.logit_rows});
    batch.tokens_ += tokens;
    sequence.cache->advance(tokens);
  }
  device.embed(model_.embedding, ids_, batch.hidden_.data());
  return {};
}

Status Forward::start_layer(Batch& batch, int layer) {
  for (Batch::Run& run : batch.runs_) {
    KV_TRY(run.cache->reserve(layer, run.tokens));
    run.open_entries = run.cache->layers_[layer].open_entries += run.tokens;
  }
  const LayerWeights& weights = model_.layers[layer];
  const float epsilon = model_.config.norm_epsilon;
  model_.device->project({.input = batch.hidden(),
                          .tokens = batch.tokens(),
                          .norm = {weights.attention_norm, epsilon},
                          .weights = &weights.qkv,
                          .bias = weights.qkv_bias,
                          .output = batch.qkv_.data()});
  model_.device->append({.batch = attention_batch(batch, layer),
                         .query_norm = {weights.query_norm, epsilon},
                         .key_norm = {weights.key_norm, epsilon},
                         .rope_gain = model_.config.rope.gain});
  return {};
}

void Forward::finish_layer(Batch& batch, int layer) {
  if (layer == model_.config.layers - 1) keep_wanted_rows(batch);
  if (batch.tokens() == 0) return;
  attend(batch, layer, scratch_.data(), nullptr);
  finish_layer(batch, layer, scratch_.data());
}

void Forward::attend(const Batch& batch, int layer, float* output, float* log_sum_exp) {
  model_.device->attend(
      {.batch = attention_batch(batch, layer), .output = output, .log_sum_exp = log_sum_exp});
}

void Forward::finish_layer(Batch& batch, int layer, const float* attended) {
  Device& device = *model_.device;
  const LayerWeights& weights = model_.layers[layer];
  const auto add_to_hidden = [&](const Weights& matrix, const float* input) {
    device.project({.input = input,
                    .tokens = batch.tokens(),
                    .weights = &matrix,
                    .finish = Projection::Finish::kAdd,
                    .output = batch.hidden_.data()});
  };
  add_to_hidden(weights.attention_output, attended);
  device.project({.input = batch.hidden(),
                  .tokens = batch.tokens(),
                  .norm = {weights.mlp_norm, model_.config.norm_epsilon},
                  .weights = &weights.gate_up,
                  .finish = Projection::Finish::kSwiGlu,
                  .output = scratch_.data()});
  add_to_hidden(weights.down, scratch_.data());
}

Result<std::span<const float>> Forward::logits(const Batch& batch, int first_row, int rows) {
  KV_CHECK(first_row >= 0 && rows >= 0 && first_row + rows <= batch.tokens());
  Device& device = *model_.device;
  const ModelConfig& config = model_.config;
  if (rows == 0) {
    KV_TRY(device.finish());
    return std::span<const float>();
  }

  const size_t floats = static_cast<size_t>(rows) * config.vocabulary;
  KV_TRY(logits_.reserve(device, floats));
  KV_TRY(host_logits_.reserve(device, floats, &Device::allocate_for_transfers));
  device.project({.input = batch.hidden() + static_cast<size_t>(first_row) * config.hidden_size,
                  .tokens = rows,
                  .norm = {model_.final_norm, config.norm_epsilon},
                  .weights = &model_.head,
                  .output = logits_.data()});
  const std::span<float> host(host_logits_.data(), floats);
  KV_TRY(device.download(logits_.data(), std::as_writable_bytes(host)));
  return std::span<const float>(host);
}

AttentionBatch Forward::attention_batch(const Batch& batch, int layer) {
  heads_.clear();
  for (const Batch::Run& run : batch.runs_) {
    for (int head = 0; head < model_.config.heads.kv_heads; ++head) {
      heads_.push_back({head, run.first_token, run.tokens, run.first_position,
                        run.cache->views(layer, head, run.open_entries)});
    }
  }
  return {model_.config.heads, batch.tokens(), batch.qkv_.data(), model_.rope_frequencies, heads_};
}

// After the last layer's keys and values, a token matters only through its own logits.
void Forward::keep_wanted_rows(Batch& batch) const {
  // Row by row, since a longer copy could overlap itself.
  const auto move_row = [&](const Activations& rows, size_t width, int from, int to) {
    model_.device->copy(rows.data() + from * width, rows.data() + to * width,
                        width * sizeof(float));
  };
  std::erase_if(batch.runs_, [](const Batch::Run& run) { return run.logit_rows == 0; });
  batch.tokens_ = 0;
  for (Batch::Run& run : batch.runs_) {
    const int dropped = run.tokens - run.logit_rows;
    const int from = run.first_token + dropped;
    for (int row = 0; from != batch.tokens_ && row < run.logit_rows; ++row) {
      move_row(batch.hidden_, model_.config.hidden_size, from + row, batch.tokens_ + row);
      move_row(batch.qkv_, model_.config.heads.qkv_width(), from + row, batch.tokens_ + row);
    }
    run.first_token = batch.tokens_;
    run.first_position += dropped;
    run.tokens = run.logit_rows;
    batch.tokens_ += run.tokens;
  }
}

Status check_vocabulary(const ModelConfig& config, std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= config.vocabulary) {
      return fail(ErrorCode::kInvalid, "the token {} is outside the model's vocabulary of {}", id,
                  config.vocabulary);
    }
  }
  return {};
}

size_t working_bytes(const ModelConfig& config, int chunk_tokens) {
  const size_t row = config.hidden_size + config.heads.qkv_width() + scratch_width(config);
  // The device's own copy of a projection's input is at most another scratch row.
  return ((row + scratch_width(config)) * chunk_tokens + 2 * config.vocabulary) * sizeof(float);
}

}  // namespace kvkeep
