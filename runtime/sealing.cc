#include "runtime/sealing.h"

namespace kvkeep {

Status seal_full_tiles(KvCache& cache, const Sealer& sealer) {
  if (!sealer) return {};
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.open_entries(layer) >= kTileSlots) KV_TRY(sealer(cache, layer));
  }
  return {};
}

}  // namespace kvkeep
