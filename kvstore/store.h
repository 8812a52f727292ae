// A store of opaque, immutable, checksummed blocks. Three classes implement it: a folder opened by
// a command (folder_store.h), the server's tiers (tiered_store.h) and the gRPC client.
//
// Cached blocks come from put() and may vanish at any time. A record is a name, a small manifest
// and a list of blocks; once committed it is durable, and its blocks are never evicted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "kvstore/key.h"

namespace kvkeep {

// Input past these limits is kInvalid. Blocks and names are never empty; a name is any bytes.
inline constexpr size_t kMaxBlockBytes = size_t{64} << 20;
inline constexpr size_t kMaxManifestBytes = size_t{1} << 20;
inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kMaxRecordBlocks = size_t{1} << 16;

using Bytes = std::span<const std::byte>;

struct BlockGet {
  Key key{};
  std::span<std::byte> into;  // At least the block's size; any alignment.
};

// A cached block's place in its chain. Eviction takes tails before heads, and judges a new block by
// how long a run of new blocks it came in, so put a chain in order and in as few calls as you can.
struct Link {
  Key parent{};          // The block that this one extends. A key that isn't stored means none.
  bool partial = false;  // It has fewer tokens than a full block, so nothing will extend it.
};

struct BlockPut {
  Key key{};
  Bytes bytes;
  Link link;
};

// What put() does when blocks come faster than the disk takes them.
enum class Backlog {
  kDrop,  // Never waits for the disk. Blocks that leave DRAM before their turn are lost.
  kWait,  // Slows to the disk's speed.
};

struct BlockRef {
  Key key{};
  size_t bytes = 0;

  bool operator==(const BlockRef&) const = default;
};

struct Record {
  std::string name;
  std::string manifest;          // Any bytes.
  std::vector<BlockRef> blocks;  // In the order in which they were added.
  uint64_t commit_id = 0;        // Tells this commit from every other of that name.

  bool operator==(const Record&) const = default;
};

// Builds one record. Dropping it uncommitted, or the death of its process, frees its blocks and
// leaves an earlier record of that name whole. One thread uses it, and drops it before its store.
// On a folder with no server, other writers wait while it lives (readers never do), so begin it
// when the bytes are ready, not before the work that makes them.
class RecordWriter {
 public:
  virtual ~RecordWriter() = default;

  // Appends blocks, each under its content_key(), so records share equal blocks, and a damaged
  // copy is repaired. The bytes are free for reuse on return. Cached blocks are evicted for room;
  // kExhausted means that pinned ones fill the disk. After any error, only drop the writer.
  virtual Status add(std::span<const Bytes> blocks) = 0;

  // Makes the record visible and durable in one step, replacing any of that name. Call it once.
  virtual Status commit(std::string_view manifest) = 0;
};

struct TierStats {
  uint64_t limit_bytes = 0;  // 0 where there is no such tier, or no limit.
  uint64_t used_bytes = 0;   // With each block rounded up to 4 KiB.
  uint64_t blocks = 0;
  uint64_t hits = 0;  // Blocks got, counted in the slowest tier that had to be read.
  uint64_t evictions = 0;
};

// Counts run from the opening of the store.
struct StoreStats {
  TierStats hbm, dram, disk;
  uint64_t remote_hits = 0;
  uint64_t misses = 0;
  uint64_t lookup_blocks = 0;  // Keys asked for in look-ups, and how many of them matched.
  uint64_t lookup_hits = 0;
  uint64_t puts = 0;
  uint64_t dropped_writes = 0;  // Blocks that were put and never reached the disk.
  uint64_t backlog_bytes = 0;   // Waiting for the disk.
  uint64_t damaged_blocks = 0;
  uint64_t io_errors = 0;  // With reads that passed their deadline.
  uint64_t pinned_bytes = 0;
  uint64_t records = 0;
  uint64_t leases = 0;  // Open now.
  uint64_t expired_leases = 0;
  std::string io_path;  // Such as "io_uring with O_DIRECT".
};

// Thread-safe. A batch answers with one result for each block, in order; a failure of the whole
// call, such as a lost connection, is repeated in each.
class Store {
 public:
  virtual ~Store() = default;

  // How many leading keys of `chain` are stored. Starts loading them from disk, holds nothing and
  // doesn't count as a use, so it may be repeated, and a later get may still miss.
  virtual Result<size_t> lookup(std::span<const Key> chain) = 0;

  // Copies blocks out, verified, and gives their sizes. kNotFound is a miss, kDamaged a failed
  // checksum, kIo a failed or stuck read, kInvalid too small a buffer, kExhausted no room in DRAM.
  // To a cache all are misses. After an error the buffer's content is unspecified.
  virtual std::vector<Result<size_t>> get(std::span<const BlockGet> blocks) = 0;

  // Caches blocks. A key that is stored already keeps its bytes, and succeeds. kExhausted means
  // that there was no room just now. The bytes are free for reuse on return.
  virtual std::vector<Status> put(std::span<const BlockPut> blocks, Backlog backlog) = 0;

  // Returns when every earlier put is durable on disk, or dropped.
  virtual Status flush() = 0;

  // Deletes cached blocks, pinned or not, from the local tiers, and gives how many there were.
  // Blocks that a record holds stay.
  virtual Result<size_t> remove(std::span<const Key> keys) = 0;

  // Keeps cached blocks on disk, durably, until they are unpinned or removed. Pins don't nest.
  // kNotFound for a block that isn't stored; kExhausted if pinned blocks fill the disk.
  virtual std::vector<Status> set_pinned(std::span<const Key> keys, bool pinned) = 0;

  virtual Result<StoreStats> stats() = 0;

  virtual Result<std::unique_ptr<RecordWriter>> begin_record(std::string_view name) = 0;
  // kNotFound for an unknown name. To read its blocks too, use read_record().
  virtual Result<Record> find_record(std::string_view name) = 0;
  // Sorted by name.
  virtual Result<std::vector<Record>> list_records() = 0;
  // Durable on return, and gives the space back to the file system. kNotFound for an unknown name.
  virtual Status remove_record(std::string_view name) = 0;
};

// Calls `read`, which gets the record's blocks and passes on their errors. If it fails because the
// record was replaced meanwhile, it is called again with the new one. So a success saw one whole
// record, and kNotFound always means that there is no such name.
Status read_record(Store& store, std::string_view name,
                   const std::function<Status(const Record&)>& read);

// Gets every block, or gives the first error.
Status get_all(Store& store, std::span<const BlockGet> blocks);

// The checks of the limits above, for the implementations.
Status check_block_size(size_t bytes);
Status check_buffer_size(size_t buffer_bytes, size_t block_bytes);
Status check_record_name(std::string_view name);
Status check_manifest(std::string_view manifest);

}  // namespace kvkeep
