// The blocks, pins and records on a writable volume.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "kvstore/disk/block_io.h"
#include "kvstore/disk/volume.h"
#include "kvstore/disk/write_watch.h"
#include "kvstore/store.h"
#include "kvstore/tier/tier.h"

namespace kvkeep {

// A block on its way to the disk, in page-aligned memory.
struct NewBlock {
  Key key{};
  uint64_t checksum = 0;
  Origin origin;
  MemoryPlace memory;
  const Tier::Held* source = nullptr;  // If that has been erased meanwhile, this isn't written.
};

inline MemoryPlace place_in(std::span<std::byte> pool, const Tier::Held& block) {
  return {pool.data(), {block.extents().begin(), block.extents().end()}};
}

// Cached blocks reach the index unsynced, after their bytes; what a crash spoils fails its
// checksum. For pins and records the bytes are synced, then the index, and only then is old space
// reused. Free space is what the index doesn't name, so a killed writer leaks none.
//
// Thread-safe. Changes take turns, and fail with kIo behind one that is stuck. No reader waits.
class DiskTier {
 public:
  // Told of a key whose copies in faster tiers must go.
  using Forget = std::function<void(const Key&)>;

  static Result<std::unique_ptr<DiskTier>> open(
      std::shared_ptr<Volume> volume, uint64_t limit_bytes, Forget forget,
      std::chrono::milliseconds write_deadline = kWriteDeadline);
  ~DiskTier();

  Volume& volume() { return *volume_; }
  // To find blocks and read them. Only this class reserves or erases there.
  Tier& blocks() { return blocks_; }
  // As Tier::find_sparingly(), in the room that records and pins leave.
  Tier::Held find_sparingly(const Key& key) { return blocks_.find_sparingly(key, claimed_bytes_); }
  // Writes slow to a trickle while this is set.
  void set_reading(bool reading) { reading_ = reading; }
  // Drops a block that could not be read, but never a record's, and a pinned one only if damaged.
  void drop_unreadable(const Tier::Held& block, const Error& error);

  // Writes cached blocks. One that is there already succeeds.
  std::vector<Status> write(std::span<const NewBlock> blocks, BlockIo& io);
  // As in Store.
  Status flush();
  Result<std::vector<bool>> remove(std::span<const Key> keys);
  std::vector<Status> set_pinned(std::span<const Key> keys, bool pinned);
  Result<Record> find_record(std::string_view name) const;
  std::vector<Record> list_records() const;
  Status remove_record(std::string_view name);
  bool is_in_record(const Key& key) const;
  bool is_pinned(const Key& key) const;
  // Fills in `disk` (but for its hits), `pinned_bytes` and `records`.
  void report(StoreStats& stats) const;

  // A record that is being written. It claims its blocks until commit() or abandon() empties it.
  struct Draft {
    Record record;
    uint64_t failed_syncs_before = 0;
  };
  Draft begin_record(std::string_view name) const;
  Status add(Draft& draft, std::span<const NewBlock> blocks, BlockIo& io);
  Status commit(Draft& draft);
  void abandon(Draft& draft);

 private:
  // Why a block may not be evicted.
  struct Claim {
    Tier::Held block;      // Empty until it is written, or if the index has lost it.
    uint32_t records = 0;  // Its places in records and drafts.
    bool pinned = false;
  };

  DiskTier(std::shared_ptr<Volume> volume, uint64_t limit_bytes, Forget forget,
           std::chrono::milliseconds write_deadline);

  // These need the turn, or run before anybody else can.
  Status load();
  enum class Indexing { kAsWritten, kAtCommit };
  std::vector<Result<Tier::Held>> write_bytes(std::span<const NewBlock> blocks, BlockIo& io,
                                              Indexing indexing);
  void step(BlockIo& io, std::chrono::milliseconds time = std::chrono::milliseconds(100));
  Status grow_for(std::span<const NewBlock> blocks);
  Status repair(const Tier::Held& stored, const NewBlock& block, BlockIo& io);
  Status sync_bytes();
  Status write_index(std::span<const IndexChange> changes, bool sync);
  Status replace_record(const std::string& name, Record* record);
  void set_block(Claim& claim, Tier::Held block);
  std::vector<Key> claimed_only_by(std::span<const BlockRef> blocks) const;
  void unclaim(std::span<const BlockRef> blocks);
  void unpin(const Key& key);
  void give_back(std::vector<Tier::Held> blocks);
  void trim();

  const std::shared_ptr<Volume> volume_;
  const Forget forget_;
  Tier blocks_;
  std::atomic<bool> reading_ = false;
  std::atomic<uint64_t> failed_syncs_ = 0;
  std::atomic<uint64_t> claimed_bytes_ =
      0;  // Of the claims' blocks, which only set_block() changes.

  WriteTurn turn_;
  std::vector<Key> stale_;  // Their block entries are rewritten with the next change.
  bool may_trim_ = false;   // No block lies beyond the space's end.

  // Only whoever has the turn changes `claims_` and `records_`, and may read them without this.
  mutable std::mutex mutex_;
  std::unordered_map<Key, Claim, KeyHash> claims_;
  std::map<std::string, Record, std::less<>> records_;
  std::vector<Tier::Held> unreadable_;  // Erased, and still in the index.
};

}  // namespace kvkeep
