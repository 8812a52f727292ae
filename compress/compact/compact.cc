#include "compress/compact/compact.h"

#include <algorithm>

#include "compress/compact/calibration.h"
#include "compress/compact/evict.h"
#include "compress/compact/surgeon.h"

namespace kvkeep::compact {

Status compact_cache(KvCache& cache, Study& study, const Settings& settings,
                     std::span<const Coding> codings, const Progress& progress) {
  KV_CHECK(cache.position() == std::ssize(study.ids()));
  const int entries = cache.position() - study.exact_tokens();
  if (entries == 0 || settings.share(entries) == 1) return {};

  KV_ASSIGN(const Body body, Body::take(cache, study.exact_tokens()));
  KV_ASSIGN(const Compacted compacted, settings.fits()
                                           ? fit_blocks(study, body, settings, codings, progress)
                                           : evict(study, body, settings, progress));
  KV_TRY(progress("compact", entries, entries));
  const int heads = cache.shape().kv_heads;
  for (int index = 0; index < std::ssize(compacted); ++index) {
    std::vector<Segment> segments = body.prefix(index / heads, index % heads);
    segments.insert(segments.end(), compacted[index].begin(), compacted[index].end());
    cache.replace(index / heads, index % heads, segments);
  }
  return {};
}

size_t peak_bytes(const ModelConfig& config, int tokens) {
  return footprint(config, std::min(tokens, max_block_entries(config.heads)), tokens).bytes;
}

}  // namespace kvkeep::compact
