#include "compress/portable/stock_cache.h"

namespace kvkeep::portable {
namespace {

Result<int> count_plain_entries(std::span<const Segment> segments) {
  int entries = 0;
  for (const auto& [memory, view] : segments) {
    if (!view.format.exact()) return fail(ErrorCode::kInvalid, "it is quantized");
    if (view.format.biased) return fail(ErrorCode::kInvalid, "its entries have biases");
    if (view.position_offset != 0) return fail(ErrorCode::kInvalid, "it is in chunks");
    entries += view.entries;
  }
  return entries;
}

}  // namespace

Result<StockCache> StockCache::of(const KvCache& cache, const ModelConfig& config) {
  StockCache stock(cache, config);
  KV_ASSIGN(stock.entries_, count_plain_entries(cache.segments(0, 0)));
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      KV_ASSIGN(const int entries, count_plain_entries(cache.segments(layer, head)));
      if (entries != stock.entries_) return fail(ErrorCode::kInvalid, "its heads differ in length");
    }
  }
  return stock;
}

Result<Entries> StockCache::head(int layer, int head) const {
  KV_ASSIGN(Entries entries, download_entries(cache_->device(), cache_->segments(layer, head)));
  move_positions(entries.keys, config_->rope.frequencies, entries_ - cache_->position());
  return entries;
}

}  // namespace kvkeep::portable
