#pragma once

#include <string_view>

#include "compress/quant/tiling.h"

namespace kvkeep {

inline constexpr std::string_view kKvarnForm = "kvarn:k2v2|k4v2|k4v4";

// KVarN (arXiv 2606.03458) as it is published. Null if `arguments` isn't of that form.
TilingPointer parse_kvarn(std::string_view arguments);

}  // namespace kvkeep
