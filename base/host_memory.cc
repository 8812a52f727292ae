#include "base/host_memory.h"

#include <sys/mman.h>

#include <algorithm>

namespace kvkeep {

Result<std::shared_ptr<std::byte>> allocate_host(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) {
    return fail(ErrorCode::kExhausted, "out of memory, asking for {} bytes", bytes);
  }
  madvise(address, bytes, MADV_HUGEPAGE);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(address),
                                    [bytes](std::byte* data) { munmap(data, bytes); });
}

}  // namespace kvkeep
