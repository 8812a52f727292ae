#pragma once

#include "base/thread_pool.h"
#include "kernels/operations.h"

namespace kvkeep::cpu::KV_TARGET {

// attend(), but where neighbouring sequences begin with the very same segments, as requests to one
// context do, those are read and unpacked once for all their queries.
void attend_sharing(const Attention& attention, ThreadPool& pool);

}  // namespace kvkeep::cpu::KV_TARGET
