#include "compress/speed.h"

#include <algorithm>
#include <random>

#include "base/stopwatch.h"
#include "kernels/float16.h"
#include "runtime/generate.h"

namespace kvkeep {
namespace {

constexpr int kWarmUpSteps = 4;

Status check_count(std::string_view what, int count, int least, int most) {
  if (count >= least && count <= most) return {};
  return fail(ErrorCode::kInvalid, "{} must be from {} to {}, not {}", what, least, most, count);
}

// An exact segment is nothing but 16-bit numbers, so any stock of them fills one.
Status fill_randomly(Device& device, std::span<const Segment> segments) {
  constexpr size_t kStockNumbers = 262'139;  // A prime, so that tiles differ.
  std::mt19937 random;
  std::normal_distribution<float> normal;
  std::vector<uint16_t> stock(kStockNumbers);
  for (uint16_t& number : stock) number = to_bf16(normal(random));

  const std::span<const std::byte> bytes = std::as_bytes(std::span(stock));
  for (const Segment& segment : segments) {
    const size_t size = segment_bytes(segment.view.format, segment.view.slots);
    for (size_t at = 0; at < size; at += bytes.size()) {
      KV_TRY(device.upload(bytes.first(std::min(bytes.size(), size - at)), segment.view.data + at));
    }
  }
  return {};
}

std::vector<int32_t> random_ids(const ModelConfig& config, int count) {
  std::mt19937 random;
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = random() % config.vocabulary;
  return ids;
}

}  // namespace

Result<KvCache> random_cache(const Model& model, const Policy& policy, int depth) {
  KV_TRY(check_count("the depth", depth, 0, kMaxPosition));
  KvCache cache(model);
  if (depth == 0) return cache;
  cache.advance(depth);
  SegmentView shape = policy.compacted_head(cache.shape(), depth);
  shape.slots = round_up(shape.entries, kSlotStep);
  KV_ASSIGN(const Sealer quantize, policy.quantizer(model));
  for (int layer = 0; layer < cache.layers(); ++layer) {
    KV_ASSIGN(const std::vector<Segment> exact,
              allocate_segments(cache.device(), std::vector(cache.shape().kv_heads, shape)));
    KV_TRY(fill_randomly(cache.device(), exact));
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      cache.replace(layer, head, {&exact[head], 1});
    }
    KV_TRY(quantize(cache, layer));
  }
  KV_TRY(cache.device().finish());
  return cache;
}

Result<double> time_decode(Forward& forward, const KvCache& context, const Policy& policy,
                           int steps, int sequences) {
  KV_TRY(check_count("the number of steps", steps, 1, kMaxPosition));
  KV_TRY(check_count("the number of sequences", sequences, 1, forward.chunk_tokens()));
  const ModelConfig& config = forward.model().config;
  const Sealer sealer = policy.sealer(forward.model());
  std::vector<int32_t> ids = random_ids(config, sequences);
  std::vector<KvCache> caches;
  std::vector<Sequence> batch;
  caches.reserve(sequences);
  batch.reserve(sequences);
  for (const int32_t& id : ids) {
    batch.push_back({&caches.emplace_back(context.share()), {&id, 1}, 1, &sealer});
  }

  const auto decode = [&](int count) -> Status {
    for (int step = 0; step < count; ++step) {
      KV_ASSIGN(const std::span<const float> logits, forward.run(batch));
      for (size_t i = 0; i < ids.size(); ++i) {
        KV_ASSIGN(ids[i], argmax(logits.subspan(i * config.vocabulary, config.vocabulary)));
      }
    }
    return {};
  };
  KV_TRY(decode(kWarmUpSteps));
  const Stopwatch stopwatch;
  KV_TRY(decode(steps));
  return static_cast<double>(steps) * sequences / stopwatch.seconds();
}

double decode_bytes(const ModelConfig& config, const Policy& policy, int depth, int steps,
                    int sequences) {
  // One layer is exact on its way into the policy's format.
  const size_t context =
      policy.predict_bytes(config, depth) + full_cache_bytes(config, depth) / config.layers;
  const double own = full_cache_bytes(config, round_up(kWarmUpSteps + steps, kTileSlots));
  return context + sequences * (own + working_bytes(config, 1));
}

Result<double> time_prefill(Forward& forward, int tokens) {
  KV_TRY(check_count("the number of tokens", tokens, 1, kMaxPosition));
  KV_TRY(check_window(forward.model().config, tokens));
  const std::vector<int32_t> ids = random_ids(forward.model().config, tokens);
  const auto time = [&](int count) -> Result<double> {
    const Stopwatch stopwatch;
    KvCache cache(forward.model());
    KV_TRY(prefill(forward, cache, std::span(ids).first(count)));
    return count / stopwatch.seconds();
  };
  KV_TRY(time(std::min(tokens, forward.chunk_tokens())));
  return time(tokens);
}

}  // namespace kvkeep
