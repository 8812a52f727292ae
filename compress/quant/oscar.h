#pragma once

#include <string_view>

#include "compress/quant/tiling.h"

namespace kvkeep {

inline constexpr std::string_view kOscarForm = "oscar:k2v2";

// OSCAR (arXiv 2605.17757) as it is published, with a rotation for each head. Null if `arguments`
// isn't of that form.
TilingPointer parse_oscar(std::string_view arguments);

}  // namespace kvkeep
