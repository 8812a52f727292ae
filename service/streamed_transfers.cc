// Gets and puts whose bytes travel in the RPC.
#include "kvstore/checked_copy.h"
#include "service/batches.h"
#include "service/connection.h"

namespace kvkeep {
namespace {

// The server holds a lease while it sends, so a call must be short even on a slow network.
constexpr size_t kCallBytes = size_t{64} << 20;

Status receive(Stream<v1::GetResponse, v1::Keys>& stream, std::span<const BlockGet> blocks,
               std::vector<Result<size_t>>& results) {
  DataReader data(stream);
  for (v1::GetResponse message; !blocks.empty();) {
    if (!stream.read(message)) return fail(ErrorCode::kIo, "the server sent too few blocks");
    const v1::Found& found = message.found();
    KV_ASSIGN(const std::vector<Status> statuses, read_found(found, blocks.size()));
    for (int i = 0; i < found.sizes_size(); ++i) {
      const BlockGet& block = blocks[i];
      const size_t bytes = found.sizes(i);
      const Status status =
          statuses[i].ok() ? check_buffer_size(block.into.size(), bytes) : statuses[i];
      KV_TRY(data.read(status.ok() ? block.into.data() : nullptr, bytes));
      results.push_back(status.ok()
                            ? verified(found, i, block_checksum(block.key, block.into.first(bytes)))
                            : status.error());
    }
    blocks = blocks.subspan(statuses.size());
  }
  return {};
}

Result<v1::Outcome> send(Channel& channel, std::span<const BlockPut> blocks, Backlog backlog,
                         RunCut cut) {
  v1::PutRequest first;
  v1::NewBlocks& message = *first.mutable_blocks();
  message = start_new_blocks(backlog, cut);
  for (const BlockPut& block : blocks) {
    add_new_block(message, block.key, block.bytes.size(), block.link);
    message.add_checksums(block_checksum(block.key, block.bytes));
  }
  const auto call = channel.stream("Put");
  TypedStream<v1::Outcome, v1::PutRequest> stream(*call);
  // Why a write failed is told by finish().
  stream.write(first);
  DataWriter data(stream);
  for (const BlockPut& block : blocks) data.write(block.bytes);
  data.finish();
  call->end_writing();
  v1::Outcome outcome;
  const bool answered = stream.read(outcome);
  KV_TRY(call->finish());
  if (!answered) return fail(ErrorCode::kIo, "the server did not answer a put");
  return outcome;
}

}  // namespace

std::vector<Result<size_t>> get_streamed(Channel& channel, std::span<const BlockGet> blocks) {
  std::vector<Result<size_t>> results;
  const auto size_of = [](const BlockGet& block) { return block.into.size(); };
  for (const BatchRange& batch : split_batches(blocks, kCallBytes, size_of)) {
    v1::Keys request;
    request.set_keys(packed_keys(batch.of(blocks)));
    const auto call = channel.stream("Get");
    TypedStream<v1::GetResponse, v1::Keys> stream(*call);
    stream.write(request);
    call->end_writing();
    const Status received = receive(stream, batch.of(blocks), results);
    const Status finished = call->finish();
    if (!received.ok()) results.resize(batch.end(), (finished.ok() ? received : finished).error());
  }
  return results;
}

std::vector<Status> put_streamed(Channel& channel, std::span<const BlockPut> blocks,
                                 Backlog backlog) {
  std::vector<Status> results;
  const auto size_of = [](const BlockPut& block) { return block.bytes.size(); };
  for (const BatchRange& batch : split_batches(blocks, kCallBytes, size_of)) {
    const RunCut cut = cut_of(blocks, batch.first, batch.end());
    append_outcome(results, batch.count, send(channel, batch.of(blocks), backlog, cut));
  }
  return results;
}

}  // namespace kvkeep
