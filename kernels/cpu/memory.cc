#include "kernels/cpu/memory.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "base/host_memory.h"

namespace kvkeep::cpu {
namespace {

constexpr std::align_val_t kAlignment{64};

// Below this, the heap. A process may hold only about 65,000 mappings.
constexpr size_t kMappedBytes = size_t{256} << 10;

// Up to this, pages come in one call. On demand, a page that is read before it is written faults
// twice and interrupts every thread; that is rare enough in a buffer of huge pages.
constexpr size_t kPopulatedBytes = size_t{4} << 20;

}  // namespace

Result<Buffer> allocate_zeroed(size_t bytes) {
  if (bytes < kMappedBytes) {
    void* data = operator new(bytes, kAlignment, std::nothrow);
    if (data == nullptr) {
      return fail(ErrorCode::kExhausted, "out of memory, asking for {} bytes", bytes);
    }
    std::memset(data, 0, bytes);
    return Buffer(static_cast<std::byte*>(data),
                  [](std::byte* start) { operator delete(start, kAlignment); });
  }
  KV_ASSIGN(Buffer buffer, allocate_host(bytes));
  // A hint, which a system may refuse.
  if (bytes <= kPopulatedBytes) madvise(buffer.get(), bytes, MADV_POPULATE_WRITE);
  return buffer;
}

}  // namespace kvkeep::cpu
