// The server's store: HBM over DRAM over disk, with a remote tier beside them.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device_memory.h"
#include "kvstore/checked_copy.h"
#include "kvstore/disk/write_watch.h"
#include "kvstore/engine_memory.h"
#include "kvstore/remote_tier.h"
#include "kvstore/store.h"

namespace kvkeep {

class Volume;

// The limits are hard, and rounded down to 4 KiB.
struct TierOptions {
  // Allocated at the start. Every block passes through it, so a larger block is kExhausted.
  uint64_t dram_bytes = 0;
  // For block files; the index adds about 100 bytes a block. With 0 nothing new is kept on disk. If
  // the folder holds more, cached blocks are dropped; pinned ones never are.
  uint64_t disk_bytes = 0;
  // With a device, the DRAM pool is page-locked and `hbm_bytes`, which must not be 0, allocated.
  std::shared_ptr<DeviceMemory> device;
  uint64_t hbm_bytes = 0;
  std::shared_ptr<RemoteTier> remote;
  // A call that has waited this long for the disk, or for room, with no progress gives up.
  std::chrono::milliseconds read_deadline{2000};
  // How long a lease lasts unless it is released.
  std::chrono::milliseconds lease_time{5000};
  std::chrono::milliseconds hold_time{30'000};
  // A call that has waited this long behind writes that make no progress gives up, with kIo.
  std::chrono::milliseconds write_deadline = kWriteDeadline;
};

struct LeasedBlock {
  size_t bytes = 0;
  uint64_t checksum = 0;        // To compare with what copy_from_pool() returns.
  std::vector<Extent> extents;  // In the pool. They add up to `bytes`; nearly always there is one.
};

struct Lease {
  uint64_t id = 0;  // Never reused. 0 if nothing is held.
  // For the leading keys, at least one: a lease ends where it has a quarter of the pool, or the
  // pool has no more room. Copy these, release, and ask again for the rest, which are being loaded
  // meanwhile. Errors as for get().
  std::vector<Result<LeasedBlock>> blocks;
};

struct PrefixHold {
  uint64_t id = 0;  // As a lease's.
  size_t blocks = 0;
};

// A put from memory that another process can write.
struct StagedPut {
  BlockPut block;
  // The sender's block_checksum(). If the copy differs, the put is kDamaged and stores nothing.
  // Without it the store keeps whatever it copied.
  std::optional<uint64_t> checksum;
};

// Where a run of blocks, each extending the last, is cut across calls: how many of them come before
// a call's first block, and after its last. With these, eviction judges them as if put at once.
struct RunCut {
  uint32_t blocks_before = 0;
  uint32_t blocks_after = 0;
};

// Dropping it writes out the backlog and syncs; no call may be running then.
class TieredStore : public Store {
 public:
  // Creates the folder if need be, and owns it until dropped. Waits for a command that is writing
  // there; kIo if another server owns it. Reads the index, never the blocks.
  static Result<std::unique_ptr<TieredStore>> open(const std::filesystem::path& folder,
                                                   TierOptions options);
  static Result<std::unique_ptr<TieredStore>> open(std::shared_ptr<Volume> volume,
                                                   TierOptions options);

  // The DRAM pool: a memfd, sealed so that whoever receives it can neither write nor resize it, and
  // can map it only with PROT_READ. The store keeps owning the descriptor.
  virtual int pool_descriptor() const = 0;
  virtual std::span<const std::byte> pool() const = 0;

  // Brings blocks into the pool, and keeps them in place until release() or the end of the lease
  // time. After that the place may be reused, and a late reader's checksum fails: a miss. Counts as
  // a use, like get().
  virtual Lease lease(std::span<const Key> keys) = 0;
  // As lookup(), and keeps the prefix from eviction until release() or the end of the hold time.
  // It waits for no disk: a block is held there if it can be. The prefix ends early rather than
  // leave less than a quarter of a pool unheld, or of the disk's room beside records and pins.
  // Blocks in the remote tier alone count, unheld.
  virtual PrefixHold hold(std::span<const Key> chain) = 0;
  // Ignores an unknown or expired lease.
  virtual void release(uint64_t lease_id) = 0;

  // Verifies these blocks in DRAM and drops the bad ones, so that the next get reads a slower tier.
  // Gives how many it dropped.
  virtual size_t recheck(std::span<const Key> keys) = 0;

  // As remove(), of all cached blocks.
  virtual Result<size_t> clear(bool pinned_too) = 0;

  // As put(), reading each byte once. `prepare` is called with each block's index, in order, before
  // its bytes are read. Its error is that block's result.
  virtual std::vector<Status> put_staged(std::span<const StagedPut> blocks, Backlog backlog,
                                         RunCut cut = {},
                                         const std::function<Status(size_t)>& prepare = {}) = 0;

  // Grows as the backlog is written out. It outlives the store, whose last writes it can follow.
  virtual std::shared_ptr<const std::atomic<uint64_t>> write_progress() const = 0;

  // Empties HBM and DRAM of all that is on disk and not in use, so that the next gets are cold.
  virtual void drop_memory_tiers() = 0;

  // Maps an engine's allocations. kUnsupported without a device. An engine in this process needs
  // no handles: it makes an EngineMemory of its regions.
  virtual Result<EngineMemory> map_engine(std::span<const IpcHandle> allocations) = 0;

  // As get() and put(), to and from an engine's pages, complete on return. Only verified bytes are
  // written to the device. kInvalid for pages outside `engine`, or a stored block whose size is not
  // that of the pages; kExhausted for a block larger than the HBM pool; kUnsupported without a
  // device.
  virtual std::vector<Status> get_pages(const EngineMemory& engine,
                                        std::span<const PagedBlock> blocks) = 0;
  virtual std::vector<Status> put_pages(const EngineMemory& engine,
                                        std::span<const PagedBlock> blocks, Backlog backlog) = 0;
};

}  // namespace kvkeep
