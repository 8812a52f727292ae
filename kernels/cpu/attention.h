#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/query_block.h"
#include "kernels/operations.h"

namespace kvkeep::cpu::KV_TARGET {

// Device::attend. Tiled segments are read as packed codes, and never expanded. The heads may be
// only some of the batch's. `roundings` has one for each, or is empty.
void attend(const Attention& attention, ThreadPool& pool, std::span<const Rounding> roundings = {});

}  // namespace kvkeep::cpu::KV_TARGET
