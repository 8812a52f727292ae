#include "compress/compact/pass.h"

namespace kvkeep::compact {

Status Pass::embed(const KvCache& context, std::span<const std::vector<int32_t>> requests) {
  std::vector<Sequence> sequences;
  caches_.reserve(requests.size());
  for (const std::vector<int32_t>& ids : requests) {
    sequences.push_back({&caches_.emplace_back(context.share()), ids, 0});
  }
  KV_TRY(forward_->begin(sequences, batch_));
  const size_t rows = static_cast<size_t>(batch_.tokens()) * context.shape().query_heads;
  KV_TRY(results_->output.reserve(context.device(), rows * context.shape().head_size));
  return results_->log_sum_exp.reserve(context.device(), rows);
}

Result<Pass> Pass::begin(Forward& forward, const KvCache& context, const Requests& requests) {
  Pass pass(forward, std::make_shared<Results>());
  KV_TRY(pass.embed(context, requests));
  return pass;
}

Result<std::vector<Pass>> Pass::begin_in_parts(Forward& forward, const KvCache& context,
                                               const Requests& requests) {
  const auto results = std::make_shared<Results>();
  std::vector<Pass> passes;
  for (std::span rest(requests); !rest.empty();) {
    size_t count = 1;
    for (size_t tokens = rest.front().size(); count < rest.size(); ++count) {
      tokens += rest[count].size();
      if (tokens > static_cast<size_t>(forward.chunk_tokens())) break;
    }
    passes.push_back(Pass(forward, results));
    KV_TRY(passes.back().embed(context, rest.first(count)));
    rest = rest.subspan(count);
  }
  return passes;
}

void Pass::show(int layer, int head, std::span<const Segment> segments) {
  for (KvCache& cache : caches_) cache.replace(layer, head, segments);
}

void Pass::finish(int layer) {
  const ModelConfig& config = forward_->model().config;
  if (layer + 1 < config.layers) forward_->finish_layer(batch_, layer, output());
  for (KvCache& cache : caches_) cache.close(layer);
  for (int head = 0; head < config.heads.kv_heads; ++head) show(layer, head, {});
}

}  // namespace kvkeep::compact
