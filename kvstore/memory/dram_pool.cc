#include "kvstore/memory/dram_pool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/machine.h"

namespace kvkeep {
namespace {

// Shared memory gets no huge pages by default, and without them a transfer to a disk or GPU is cut
// at every 4 KiB. Linux 6.1 and later make them on request, of ranges that are not wholly empty.
void ask_for_huge_pages(std::span<std::byte> memory) {
  constexpr int kMadviseCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 lacks.
  for (size_t at = 0; at + kHugePageBytes <= memory.size(); at += kHugePageBytes) {
    madvise(&memory[at], 1, MADV_POPULATE_WRITE);
    if (madvise(&memory[at], kHugePageBytes, kMadviseCollapse) != 0 && errno != EAGAIN) return;
  }
}

}  // namespace

Result<DramPool> DramPool::create(uint64_t bytes) {
  KV_TRY(check_host_memory(bytes, "the DRAM pool"));
  const std::string action = fmt::format("allocate a DRAM pool of {} bytes", bytes);
  Descriptor file(memfd_create("kvkeep-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file.number() < 0 || ftruncate(file.number(), static_cast<off_t>(bytes)) != 0) {
    return system_error(errno, action);
  }
  KV_ASSIGN(Mapping mapping, Mapping::create(bytes, file));
  ask_for_huge_pages(mapping.bytes());
  if (TEMP_FAILURE_RETRY(fallocate(file.number(), 0, 0, static_cast<off_t>(bytes))) != 0 ||
      fcntl(file.number(), F_ADD_SEALS,
            F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0) {
    return system_error(errno, action);
  }
  // Where this is refused, the first put to each page is slower.
  madvise(mapping.bytes().data(), bytes, MADV_POPULATE_WRITE);
  return DramPool{std::move(file), std::move(mapping)};
}

}  // namespace kvkeep
