// A client's hold on one run of a server, and the ways in which blocks move over it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "kvstore/disk/posix.h"
#include "service/channel.h"
#include "service/shared_memory.h"

namespace kvkeep {

// The client's side of a session.
struct Attachment {
  Descriptor socket;
  uint64_t session = 0;
  SharedMemory pool;
  SharedMemory staging;  // Holds the largest block twice.
  std::chrono::milliseconds deadline;
};

// It is replaced, never repaired, so staging memory that a lost call named is never written again.
struct Connection {
  static Result<std::shared_ptr<Connection>> open(const ClientOptions& options);

  bool is_alive() const;
  // An error if the server may still be using staging memory for a call that has failed.
  Status check_staging() const;

  std::unique_ptr<Channel> channel;
  std::optional<Attachment> attachment;   // On a Unix socket.
  std::atomic<bool> out_of_step = false;  // A call in windows has failed.
  std::mutex staging_mutex;
  std::mutex pages_mutex;
  std::shared_ptr<const std::vector<IpcHandle>> registered;  // Guarded by `pages_mutex`.
};

// As the calls of Store and Client. Blocks to put have valid sizes.

// In shared_transfers.cc.
std::vector<Result<size_t>> get_shared(Connection& connection, std::span<const BlockGet> blocks);
std::vector<Status> put_shared(Connection& connection, std::span<const BlockPut> blocks,
                               Backlog backlog);

// In streamed_transfers.cc.
std::vector<Result<size_t>> get_streamed(Channel& channel, std::span<const BlockGet> blocks);
std::vector<Status> put_streamed(Channel& channel, std::span<const BlockPut> blocks,
                                 Backlog backlog);

// In page_transfers.cc. The first does nothing if these are registered already.
Status register_pages(Connection& connection,
                      const std::shared_ptr<const std::vector<IpcHandle>>& allocations);
std::vector<Status> get_pages(Connection& connection, std::span<const PagedBlock> blocks);
std::vector<Status> put_pages(Connection& connection, std::span<const PagedBlock> blocks,
                              Backlog backlog);

// In record_transfers.cc.
Result<std::unique_ptr<RecordWriter>> begin_record(std::shared_ptr<Connection> connection,
                                                   std::string_view name);

// What the transfers share.

template <class Block>
std::string packed_keys(std::span<const Block> blocks) {
  std::string keys;
  keys.reserve(blocks.size() * sizeof(Key));
  for (const Block& block : blocks) append_key(keys, block.key);
  return keys;
}

// Appends a result for each of the `count` blocks of a call.
void append_outcome(std::vector<Status>& results, size_t count, const Result<v1::Outcome>& outcome);

// The results that the server gave for the leading ones of `asked` keys.
Result<std::vector<Status>> read_found(const v1::Found& found, size_t asked);

// The size of block `index` of `found`, if what arrived has its checksum.
Result<size_t> verified(const v1::Found& found, int index, uint64_t checksum);
// Whether verified() refused it, and not the server.
bool arrived_damaged(const Result<size_t>& result);

// Lists a block of `bytes` at `offset` in `staged`, moves `offset` on, and gives the block's place.
std::byte* stage(const Attachment& attachment, size_t bytes, size_t& offset, v1::Staged& staged);

}  // namespace kvkeep
