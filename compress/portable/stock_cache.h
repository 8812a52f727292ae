// A cache as a stock engine holds one: heads of one length, no biases, and new tokens at the
// position that the length gives.
#pragma once

#include <vector>

#include "base/result.h"
#include "compress/portable/entries.h"
#include "runtime/kv_cache.h"

namespace kvkeep::portable {

class StockCache {
 public:
  // Fails with kInvalid, naming what such an engine lacks. The arguments outlive the result.
  static Result<StockCache> of(const KvCache& cache, const ModelConfig& config);

  const ModelConfig& config() const { return *config_; }
  int entries() const { return entries_; }
  bool is_compacted() const { return entries_ < cache_->position(); }

  // The keys are turned back by the positions that were dropped, so that a query after the last
  // entry sees the distances that it would have seen after the last token.
  Result<Entries> head(int layer, int head) const;

 private:
  StockCache(const KvCache& cache, const ModelConfig& config) : cache_(&cache), config_(&config) {}

  const KvCache* cache_;
  const ModelConfig* config_;
  int entries_ = 0;
};

}  // namespace kvkeep::portable
