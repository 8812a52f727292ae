// The methods that refit what they keep: `surgeon` and `am`.
#pragma once

#include "base/progress.h"
#include "base/result.h"
#include "compress/compact/body.h"
#include "compress/compact/settings.h"
#include "compress/quant/tiling.h"
#include "compress/study.h"

namespace kvkeep::compact {

// Block by block, so that time and memory are linear in the body's length. The segments are exact,
// or already in `codings`, which are as compact_cache() has them.
Result<Compacted> fit_blocks(Study& study, const Body& body, const Settings& settings,
                             std::span<const Coding> codings, const Progress& progress);

}  // namespace kvkeep::compact
