#pragma once

#include <span>
#include <vector>

#include "compress/quant/tiling.h"

namespace kvkeep {

// A width for each head's keys and values, where each bit goes to the plane that gains most from
// it. Their mean is at most `mean_bits`, which is from 2 to 8, and depends only on that and the
// number of heads.
std::vector<Widths> spread_bits(std::span<const Sensitivity> heads, double mean_bits);

}  // namespace kvkeep
