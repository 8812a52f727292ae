#pragma once

#include "base/progress.h"
#include "base/result.h"
#include "compress/compact/settings.h"
#include "compress/quant/tiling.h"
#include "compress/study.h"
#include "runtime/kv_cache.h"

namespace kvkeep::compact {

// Replaces the entries after the study's exact tokens by fewer, in biased segments. `codings` are
// how the device will tile each head's afterwards, or empty. On failure the entries are as before.
Status compact_cache(KvCache& cache, Study& study, const Settings& settings,
                     std::span<const Coding> codings, const Progress& progress);

// About the most that `surgeon` holds beside the caches, for a context of `tokens` tokens.
size_t peak_bytes(const ModelConfig& config, int tokens);

}  // namespace kvkeep::compact
