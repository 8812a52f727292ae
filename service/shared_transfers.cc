// Gets from the mapped pool, and puts through staging memory.
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/thread_pool.h"
#include "kvstore/checked_copy.h"
#include "service/batches.h"
#include "service/connection.h"
#include "service/unix_socket.h"

namespace kvkeep {
namespace {

constexpr size_t kPutCallBytes = size_t{256} << 20;
// A put goes round a few windows, which stay in the cache that the two processes share.
constexpr size_t kPutWindowBytes = size_t{2} << 20;
constexpr size_t kRingBytes = 4 * kPutWindowBytes;

size_t put_bytes(const BlockPut& block) { return (block.bytes.size() + 63) / 64 * 64; }

// Where each block of a lease lies, inside the pool.
Result<std::vector<std::vector<Extent>>> read_extents(const v1::LeaseResponse& lease,
                                                      const SharedMemory& pool) {
  std::vector<std::vector<Extent>> blocks;
  int next = 0;
  for (uint64_t bytes : lease.found().sizes()) {
    for (auto& extents = blocks.emplace_back(); bytes > 0; bytes -= extents.back().bytes, ++next) {
      if (next >= std::min(lease.extent_offsets_size(), lease.extent_sizes_size()) ||
          lease.extent_sizes(next) > bytes) {
        return fail(ErrorCode::kIo, "the server's extents don't make up its blocks");
      }
      extents.push_back({lease.extent_offsets(next), lease.extent_sizes(next)});
      KV_TRY(pool.slice(extents.back().offset, extents.back().bytes));
    }
  }
  return blocks;
}

Status copy_lease(const v1::LeaseResponse& lease, const SharedMemory& pool,
                  std::span<const BlockGet> blocks, std::vector<Result<size_t>>& results) {
  const v1::Found& found = lease.found();
  KV_ASSIGN(const std::vector<Status> statuses, read_found(found, blocks.size()));
  KV_ASSIGN(const auto extents, read_extents(lease, pool));
  const uint64_t bytes = std::accumulate(found.sizes().begin(), found.sizes().end(), uint64_t{0});
  const auto copy = [&](int i) -> Result<size_t> {
    const BlockGet& block = blocks[i];
    KV_TRY(statuses[i]);
    KV_TRY(check_buffer_size(block.into.size(), found.sizes(i)));
    return verified(found, i,
                    copy_from_pool(block.key, pool.data(), extents[i], block.into.data(), bytes));
  };
  const size_t first = results.size();
  results.resize(first + statuses.size(), size_t{0});
  ThreadPool(std::min(copying_threads(bytes), found.sizes_size()))
      .run_local(found.sizes_size(), [&](int i, int /*thread*/) { results[first + i] = copy(i); });
  return {};
}

// memcpy takes a slower way for more than fits the core's own cache.
void copy_in_steps(Bytes from, std::byte* to) {
  constexpr size_t kStepBytes = size_t{256} << 10;
  for (size_t at = 0; at < from.size(); at += kStepBytes) {
    std::memcpy(to + at, &from[at], std::min(kStepBytes, from.size() - at));
  }
}

// It sends no checksums: the server's copy, which is the first to leave the cache, makes them.
Result<v1::Outcome> put_windows(Connection& connection, std::span<const BlockPut> blocks,
                                Backlog backlog, RunCut cut) {
  const Attachment& attachment = *connection.attachment;
  const std::vector<BatchRange> windows = split_batches(blocks, kPutWindowBytes, put_bytes);
  const size_t slot_bytes = std::ranges::max(windows, {}, &BatchRange::weight).weight;
  const size_t slots = std::max<size_t>(2, kRingBytes / slot_bytes);
  v1::PutStagedRequest request;
  *request.mutable_blocks() = start_new_blocks(backlog, cut);
  std::vector<std::byte*> places;
  for (size_t number = 0; number < windows.size(); ++number) {
    request.mutable_staged()->add_window_starts(windows[number].first);
    size_t offset = number % slots * slot_bytes;
    for (const auto& [key, bytes, link] : windows[number].of(blocks)) {
      add_new_block(*request.mutable_blocks(), key, bytes.size(), link);
      places.push_back(stage(attachment, bytes.size(), offset, *request.mutable_staged()));
    }
  }

  const std::lock_guard lock(connection.staging_mutex);
  KV_TRY(connection.check_staging());
  const auto call = connection.channel->stream("PutStaged");
  const int socket = attachment.socket.number();
  bool in_step = call->write(request);
  call->end_writing();
  for (size_t step = 0; in_step && step + 1 < windows.size() + slots; ++step) {
    if (step >= slots) in_step = await_ring(socket, attachment.deadline);
    if (!in_step || step >= windows.size()) continue;
    for (size_t i = windows[step].first; i < windows[step].end(); ++i) {
      copy_in_steps(blocks[i].bytes, places[i]);
    }
    in_step = ring(socket);
  }
  v1::Outcome outcome;
  const bool answered = in_step && call->read(outcome);
  const Status finished = in_step ? call->finish() : Status();
  if (answered && finished.ok()) return outcome;
  connection.out_of_step = true;
  shutdown(socket, SHUT_WR);
  return (finished.ok() ? connection.check_staging() : finished).error();
}

}  // namespace

std::vector<Result<size_t>> get_shared(Connection& connection, std::span<const BlockGet> blocks) {
  const Attachment& attachment = *connection.attachment;
  const std::string keys = packed_keys(blocks);
  std::vector<Result<size_t>> results;
  results.reserve(blocks.size());
  uint64_t held = 0;
  const auto get_more = [&]() -> Status {
    const auto rest = blocks.subspan(results.size());
    v1::LeaseRequest request;
    request.set_session(attachment.session);
    request.set_keys(keys.substr(results.size() * sizeof(Key), kMaxBatchKeys * sizeof(Key)));
    request.set_release(held);
    KV_ASSIGN(const auto lease, connection.channel->call<v1::LeaseResponse>("Lease", request));
    held = lease.lease();
    return copy_lease(lease, attachment.pool, rest, results);
  };
  while (results.size() < blocks.size()) {
    if (const Status status = get_more(); !status.ok())
      results.resize(blocks.size(), status.error());
  }
  if (held != 0) {
    v1::ReleaseRequest request;
    request.set_session(attachment.session);
    request.set_lease(held);
    // If this fails the lease ends by itself, and the copies are good.
    std::ignore = connection.channel->call("Release", request);
  }
  return results;
}

std::vector<Status> put_shared(Connection& connection, std::span<const BlockPut> blocks,
                               Backlog backlog) {
  std::vector<Status> results;
  for (const BatchRange& batch : split_batches(blocks, kPutCallBytes, put_bytes)) {
    const RunCut cut = cut_of(blocks, batch.first, batch.end());
    append_outcome(results, batch.count, put_windows(connection, batch.of(blocks), backlog, cut));
  }
  return results;
}

}  // namespace kvkeep
