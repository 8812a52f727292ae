#include "compress/quant/calibrate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/compact/device_floats.h"
#include "compress/quant/head_statistics.h"
#include "runtime/forward.h"

namespace kvkeep {
namespace {

using compact::download_floats;

constexpr int kPieceTokens = 2560;
constexpr int kProbeShare = 5;  // Sensitivities are measured on a piece's last fifth.
constexpr int8_t kProbedBits = 2;
constexpr int8_t kSparedBits = 8;

// One piece of the text, at a layer that has its queries and its attention's outputs.
struct Reading {
  const Model& model;
  ThreadPool& pool;
  KvCache& cache;
  const Batch& batch;
  int layer;
  const float* outputs;  // Device memory.

  const HeadShape& shape() const { return model.config.heads; }
  int probes() const { return batch.tokens() / kProbeShare; }
  size_t first_probe() const { return batch.tokens() - probes(); }
  size_t output_width() const { return size_t(shape().query_heads) * shape().head_size; }

  // The probes' outputs if the entries before them are quantized.
  Result<std::vector<float>> attend_to_tiles(const Calibration& bases, int8_t key_bits,
                                             int8_t value_bits) const {
    const SegmentFormat exact = exact_format(shape());
    const int first = static_cast<int>(first_probe());
    std::vector<Piece> pieces;
    for (int head = 0; head < shape().kv_heads; ++head) {
      const SegmentView all = cache.segments(layer, head).front().view;
      pieces.push_back({all, 0, kUnusualTokens, exact});
      pieces.push_back({.source = all,
                        .first_entry = kUnusualTokens,
                        .entries = first - kUnusualTokens,
                        .format = quantized(exact, key_bits, value_bits),
                        .basis = bases.basis(head),
                        .encoder = bases.encoder(head)});
      pieces.push_back({all, first, probes(), exact});
    }
    KV_ASSIGN(const std::vector<Segment> segments, repack_pieces(*model.device, pieces));
    const std::vector<SegmentView> views = views_of(segments);
    const size_t per_head = views.size() / shape().kv_heads;
    std::vector<HeadBatch> heads(shape().kv_heads);
    for (int head = 0; head < shape().kv_heads; ++head) {
      heads[head] = {head, 0, probes(), first, std::span(views).subspan(head * per_head, per_head)};
    }
    Activations moved;
    KV_TRY(moved.reserve(*model.device, probes() * output_width()));
    // Only appending writes to the queries.
    float* queries = const_cast<float*>(batch.qkv()) + first_probe() * shape().qkv_width();
    model.device->attend({.batch = {shape(), probes(), queries, model.rope_frequencies, heads},
                          .output = moved.data()});
    std::vector<float> floats;
    KV_TRY(download_floats(*model.device, moved.data(), probes() * output_width(), floats));
    return floats;
  }

  // For each KV head, the mean square of what `moved` changes in the probes' hidden states, as a
  // share of each state's own.
  Result<std::vector<float>> harm_of(std::vector<float> moved,
                                     std::span<const std::vector<double>> projections) const {
    const size_t width = model.config.hidden_size;
    std::vector<float> exact, hidden;
    KV_TRY(download_floats(*model.device, outputs + first_probe() * output_width(), moved.size(),
                           exact));
    KV_TRY(download_floats(*model.device, batch.hidden() + first_probe() * width, probes() * width,
                           hidden));
    std::ranges::transform(moved, exact, moved.begin(), std::minus());
    std::vector<float> harm(shape().kv_heads);
    pool.run(shape().kv_heads, [&](int kv_head, int /*thread*/) {
      const size_t size = shape().head_size;
      for (int probe = 0; probe < probes(); ++probe) {
        const float* state = &hidden[probe * width];
        const double total = std::inner_product(state, state + width, state, 1e-30) * probes();
        for (int head = kv_head * shape().group(); head < (kv_head + 1) * shape().group(); ++head) {
          const auto error = std::span(moved).subspan(probe * output_width() + head * size, size);
          harm[kv_head] += square_under(projections[head], error) / total;
        }
      }
    });
    return harm;
  }

  Status add_to(std::span<HeadStatistics> statistics, double weight) const {
    std::vector<float> qkv;
    KV_TRY(download_floats(*model.device, batch.qkv(), size_t(batch.tokens()) * shape().qkv_width(),
                           qkv));
    if (!std::ranges::all_of(qkv, [](float x) { return std::isfinite(x); })) {
      return fail(ErrorCode::kInvalid, "a query, key or value is NaN or infinite");
    }
    pool.run(shape().kv_heads,
             [&](int head, int /*thread*/) { statistics[head].add(qkv, weight); });
    return {};
  }

  Status conclude(std::vector<HeadStatistics> statistics, std::span<HeadCalibration> heads) const {
    KV_ASSIGN(const auto projections, output_moments(model, layer, pool));
    pool.run(shape().kv_heads, [&](size_t head, int /*thread*/) {
      const size_t group = shape().group();
      heads[head] =
          fit_bases(statistics[head].moments(std::span(projections).subspan(head * group, group)));
    });
    KV_ASSIGN(const Calibration bases,
              Calibration::copy_of(*model.device, shape().kv_heads, shape().head_size,
                                   encode_calibration(shape().head_size, {}, heads)));
    KV_ASSIGN(std::vector<float> by_keys, attend_to_tiles(bases, kProbedBits, kSparedBits));
    KV_ASSIGN(std::vector<float> by_values, attend_to_tiles(bases, kSparedBits, kProbedBits));
    KV_ASSIGN(const std::vector<float> keys, harm_of(std::move(by_keys), projections));
    KV_ASSIGN(const std::vector<float> values, harm_of(std::move(by_values), projections));
    for (size_t head = 0; head < heads.size(); ++head) {
      heads[head].sensitivity = {keys[head], values[head]};
    }
    return {};
  }
};

struct TextPiece {
  std::span<const int32_t> ids;
  double weight;  // Of each token.
};

Result<std::vector<TextPiece>> cut_into_pieces(const std::vector<std::vector<int32_t>>& texts,
                                               int window) {
  std::vector<TextPiece> pieces;
  for (const std::span<const int32_t> ids : texts) {
    if (std::ssize(ids) < kFewestCalibrationTokens) {
      return fail(ErrorCode::kInvalid, "calibration needs {} tokens or more, and the text has {}",
                  kFewestCalibrationTokens, ids.size());
    }
    const size_t count = ceil_div(ids.size(), std::clamp(window, kTileSlots, kPieceTokens));
    for (size_t i = 0; i < count; ++i) {
      const size_t first = ids.size() * i / count, end = ids.size() * (i + 1) / count;
      pieces.push_back({ids.subspan(first, end - first), 1.0 / ids.size()});
    }
  }
  return pieces;
}

}  // namespace

Result<std::vector<HeadCalibration>> calibrate(const Model& model,
                                               const std::vector<std::vector<int32_t>>& texts,
                                               int threads, const Progress& progress) {
  const ModelConfig& config = model.config;
  const HeadShape& shape = config.heads;
  KV_ASSIGN(const std::vector<TextPiece> all, cut_into_pieces(texts, config.window));
  const size_t pieces = all.size();
  std::vector<std::vector<HeadStatistics>> statistics(config.layers);
  for (std::vector<HeadStatistics>& layer : statistics) {
    for (int head = 0; head < shape.kv_heads; ++head) layer.emplace_back(config, head);
  }
  std::vector<HeadCalibration> heads(static_cast<size_t>(config.layers) * shape.kv_heads);

  ThreadPool pool(threads);
  Forward forward(model);
  Batch batch;
  Activations outputs;
  for (size_t piece = 0; piece < pieces; ++piece) {
    const auto [ids, weight] = all[piece];
    KvCache cache(model);
    const Sequence sequence{&cache, ids, 0};
    KV_TRY(forward.begin({&sequence, 1}, batch));
    KV_TRY(outputs.reserve(*model.device, ids.size() * shape.query_heads * shape.head_size));
    for (int layer = 0; layer < config.layers; ++layer) {
      KV_TRY(progress(kCalibrationStage, piece * config.layers + layer, pieces * config.layers));
      KV_TRY(forward.start_layer(batch, layer));
      forward.attend(batch, layer, outputs.data(), nullptr);
      const Reading reading{model, pool, cache, batch, layer, outputs.data()};
      Status status = reading.add_to(statistics[layer], weight);
      if (status.ok() && piece + 1 == pieces) {
        status = reading.conclude(
            std::move(statistics[layer]),
            std::span(heads).subspan(size_t(layer) * shape.kv_heads, shape.kv_heads));
      }
      if (!status.ok()) return status.error().within(fmt::format("layer {}", layer));
      forward.finish_layer(batch, layer, outputs.data());
      cache.close(layer);
      for (int head = 0; head < shape.kv_heads; ++head) cache.replace(layer, head, {});
    }
  }
  KV_TRY(progress(kCalibrationStage, pieces * config.layers, pieces * config.layers));
  return heads;
}

}  // namespace kvkeep
