// Gets and puts that the server makes itself, to and from an engine's GPU pages.
#include <sys/socket.h>

#include "service/batches.h"
#include "service/connection.h"
#include "service/unix_socket.h"

namespace kvkeep {
namespace {

size_t size_of(const PagedBlock& block) { return block.pages.size() * block.page_bytes; }

// Within the limit of pages, and little enough for a slow disk to read within the deadline.
std::vector<BatchRange> split(std::span<const PagedBlock> blocks) {
  constexpr size_t kCallBytes = size_t{256} << 20;
  return split_batches(blocks, kCallBytes, [](const PagedBlock& block) {
    return std::max(size_of(block), block.pages.size() * (kCallBytes / kMaxBatchPages));
  });
}

void describe(const Connection& connection, std::span<const PagedBlock> blocks, v1::Pages& pages) {
  pages.set_session(connection.attachment->session);
  for (const PagedBlock& block : blocks) {
    pages.add_page_bytes(block.page_bytes);
    for (const EnginePage& page : block.pages) {
      pages.add_allocations(page.region);
      pages.add_offsets(page.offset);
    }
  }
}

Result<v1::Outcome> call(Connection& connection, std::string_view method,
                         const WireMessage& request) {
  Result<v1::Outcome> outcome = connection.channel->call<v1::Outcome>(method, request);
  if (!outcome.ok() && !connection.channel->health().ok()) {
    // The server closes its end when it has unmapped the pages, or has died.
    const int socket = connection.attachment->socket.number();
    shutdown(socket, SHUT_WR);
    hangs_up(socket, std::chrono::milliseconds(-1));
  }
  return outcome;
}

}  // namespace

Status register_pages(Connection& connection,
                      const std::shared_ptr<const std::vector<IpcHandle>>& allocations) {
  if (!connection.attachment) return fail(ErrorCode::kUnsupported, "pages need a Unix socket");
  if (!allocations) return fail(ErrorCode::kInvalid, "no pages are registered");
  const std::lock_guard lock(connection.pages_mutex);
  if (connection.registered == allocations) return {};
  v1::RegisterPagesRequest request;
  request.set_session(connection.attachment->session);
  for (const IpcHandle& handle : *allocations)
    request.add_ipc_handles(handle.data(), handle.size());
  KV_TRY(connection.channel->call("RegisterPages", request));
  connection.registered = allocations;
  return {};
}

std::vector<Status> get_pages(Connection& connection, std::span<const PagedBlock> blocks) {
  std::vector<Status> results;
  for (const BatchRange& batch : split(blocks)) {
    v1::GetPagesRequest request;
    request.set_keys(packed_keys(batch.of(blocks)));
    for (const PagedBlock& block : batch.of(blocks)) request.add_sizes(size_of(block));
    describe(connection, batch.of(blocks), *request.mutable_pages());
    append_outcome(results, batch.count, call(connection, "GetPages", request));
  }
  return results;
}

std::vector<Status> put_pages(Connection& connection, std::span<const PagedBlock> blocks,
                              Backlog backlog) {
  std::vector<Status> results;
  for (const BatchRange& batch : split(blocks)) {
    v1::PutPagesRequest request;
    *request.mutable_blocks() = start_new_blocks(backlog, {});
    for (const PagedBlock& block : batch.of(blocks)) {
      add_new_block(*request.mutable_blocks(), block.key, size_of(block), block.link);
    }
    describe(connection, batch.of(blocks), *request.mutable_pages());
    append_outcome(results, batch.count, call(connection, "PutPages", request));
  }
  return results;
}

}  // namespace kvkeep
