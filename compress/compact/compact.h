#pragma once

#include "base/progress.h"
#include "base/result.h"
#include "compress/compact/settings.h"
#include "compress/study.h"
#include "runtime/kv_cache.h"

namespace kvkeep::compact {

// Replaces the entries after the study's exact tokens by fewer, in biased segments. `format` is
// what the policy's later stages will make of such a segment. On failure the entries are as before.
Status compact_cache(KvCache& cache, Study& study, const Settings& settings, SegmentFormat format,
                     const Progress& progress);

// About the most that `surgeon` holds beside the caches, for a context of `tokens` tokens.
size_t peak_bytes(const ModelConfig& config, int tokens);

}  // namespace kvkeep::compact
