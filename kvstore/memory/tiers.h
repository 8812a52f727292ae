// The parts of a TieredStore, and the ways by which a new block enters them.
#pragma once

#include <atomic>
#include <optional>

#include "kvstore/disk/disk_tier.h"
#include "kvstore/memory/device_pool.h"
#include "kvstore/memory/disk_reader.h"
#include "kvstore/memory/dram_pool.h"
#include "kvstore/memory/leases.h"
#include "kvstore/memory/write_behind.h"
#include "kvstore/tiered_store.h"

namespace kvkeep {

// Of the DRAM pool, the backlog for the disk may hold a half, and one call or lease a quarter.
// Members are in the order of their needs. Thread-safe.
struct Tiers {
  static Result<std::unique_ptr<Tiers>> open(std::shared_ptr<Volume> volume, TierOptions options);
  Tiers(std::shared_ptr<Volume> volume, TierOptions options, DramPool pool);

  std::span<std::byte> memory() const { return pool.mapping.bytes(); }
  uint64_t share_bytes() const { return dram.limit_bytes() / 4; }

  // Repeats attempt(time), which may wait that long, until it succeeds or the read deadline passes.
  bool persist(const std::function<bool(std::chrono::nanoseconds)>& attempt) const;

  // Tier::reserve(), ending expired leases and, if `wait` is set, waiting for room.
  Result<Tier::Held> reserve(Tier& tier, const Key& key, uint64_t bytes, const Origin& origin,
                             bool wait);

  // A place in DRAM for a block that is put, or nothing if the block is stored already. `unblock`
  // is called when there is no room, to drop the caller's own holds.
  Result<Tier::Held> admit(const Key& key, uint64_t bytes, const Origin& origin, Backlog backlog,
                           const std::function<void()>& unblock);
  // Publishes an admitted block, and queues it for the slower tiers.
  void store(Tier::Held& block, uint64_t checksum, const Origin& origin, Backlog backlog);
  // Writes published DRAM blocks now.
  std::vector<Status> write_to_disk(std::span<const WriteBehind::Item> items, BlockIo& io);

  // Erases a DRAM block that has failed its checksum, and gives the error for it.
  Error drop_damaged(const Tier::Held& block);
  // Erases the copies above the disk, and tells whether there was one.
  bool forget(const Key& key);
  void count_failure(const Error& error);

  struct Counts {
    std::atomic<uint64_t> hbm_hits, dram_hits, disk_hits, remote_hits, misses;
    std::atomic<uint64_t> lookup_blocks, lookup_hits, puts, damaged_blocks, io_errors;
  } counts;
  const std::shared_ptr<std::atomic<uint64_t>> written_batches =
      std::make_shared<std::atomic<uint64_t>>();

  const std::shared_ptr<Volume> volume;
  const TierOptions options;
  const DramPool pool;
  Tier dram;
  std::unique_ptr<DevicePool> hbm;  // May be null.
  std::shared_ptr<DiskTier> disk;
  Leases leases;
  std::optional<DiskReader> reader;
  std::optional<WriteBehind> to_disk, to_remote;  // Each only where there is such a tier.
};

}  // namespace kvkeep
