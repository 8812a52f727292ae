#pragma once

#include <cstddef>

#include "kernels/operations.h"

namespace kvkeep::cpu::KV_TARGET {

// Packs the planes of `tile` as tile_fit.h describes. `exact` is an exact tile of as many slots,
// with zeros past `entries`. Returns false if an element is not finite.
[[nodiscard]] bool quantize_tile(const std::byte* exact, int entries, TileLayout layout,
                                 const BasisEncoder& encoder, std::byte* tile);

}  // namespace kvkeep::cpu::KV_TARGET
