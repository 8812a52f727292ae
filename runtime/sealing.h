#pragma once

#include "runtime/forward.h"

namespace kvkeep {

// Calls `sealer`, if there is one, for each layer whose open segments hold a full tile or more.
Status seal_full_tiles(KvCache& cache, const Sealer& sealer);

}  // namespace kvkeep
