#pragma once

#include <string_view>

#include "compress/quant/tiling.h"

namespace kvkeep {

inline constexpr std::string_view kQuantForm =
    "quant:kNvM|bits=B[,first=F][,recent=R] with N and M each 2, 3, 4 or 8, and B from 2 to 8";

// Our own quantizer. Null if `arguments`, which is what follows "quant:", isn't of that form.
TilingPointer parse_quant(std::string_view arguments);

}  // namespace kvkeep
