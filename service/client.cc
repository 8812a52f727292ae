#include "service/client.h"

#include "service/batches.h"
#include "service/connection.h"
#include "service/credentials.h"

namespace kvkeep {
namespace {

using Clock = std::chrono::steady_clock;

Status check_size(const BlockPut& block) { return check_block_size(block.bytes.size()); }

Status check_size(const PagedBlock& block) {
  KV_TRY(check_block_size(block.page_bytes));
  return check_block_size(block.pages.size() * block.page_bytes);
}

// A block of an impossible size fails alone. In a request it would fail its whole batch.
template <class Block, class Send>
std::vector<Status> send_valid(std::span<const Block> blocks, const Send& send) {
  std::vector<Status> results;
  std::vector<Block> valid;
  for (const Block& block : blocks) {
    if (results.emplace_back(check_size(block)).ok()) valid.push_back(block);
  }
  const Result<std::vector<Status>> sent = send(valid);
  for (size_t next = 0; Status & result : results) {
    if (result.ok()) result = sent.ok() ? (*sent)[next++] : sent.error();
  }
  return results;
}

template <class Request>
Request with_keys(std::span<const Key> keys) {
  Request request;
  request.mutable_keys()->assign(as_text(keys));
  return request;
}

Result<v1::Name> named(std::string_view name) {
  KV_TRY(check_record_name(name));
  v1::Name request;
  request.set_name(std::string(name));
  return request;
}

std::vector<Result<size_t>> get_once(Connection& connection, std::span<const BlockGet> blocks) {
  if (connection.attachment) return get_shared(connection, blocks);
  return get_streamed(*connection.channel, blocks);
}

// Has the server drop its bad copies, and gets those blocks again. If it finds none, a lease had
// ended, or another client has told it first.
void retry_damaged(Connection& connection, std::span<const BlockGet> blocks,
                   std::vector<Result<size_t>>& results) {
  std::vector<BlockGet> damaged;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (arrived_damaged(results[i])) damaged.push_back(blocks[i]);
  }
  if (damaged.empty()) return;
  const std::span<const BlockGet> again = damaged;
  for (const BatchRange& batch : split_batches(again)) {
    v1::Keys request;
    request.set_keys(packed_keys(batch.of(again)));
    if (!connection.channel->call<v1::Count>("Recheck", request).ok()) return;
  }
  const std::vector<Result<size_t>> second = get_once(connection, again);
  for (auto next = second.begin(); Result<size_t> & result : results) {
    if (arrived_damaged(result)) result = *next++;
  }
}

class ReconnectingClient final : public Client {
 public:
  explicit ReconnectingClient(ClientOptions options) : options_(std::move(options)) {}

  Result<size_t> lookup(std::span<const Key> chain) override {
    size_t stored = 0;
    for (const BatchRange& batch : split_batches(chain)) {
      KV_ASSIGN(const auto count, call<v1::Count>("Lookup", with_keys<v1::Keys>(batch.of(chain))));
      stored += std::min<size_t>(count.blocks(), batch.count);
      if (stored < batch.end()) break;
    }
    return stored;
  }

  std::vector<Result<size_t>> get(std::span<const BlockGet> blocks) override {
    const Result<std::shared_ptr<Connection>> connection = connect();
    if (!connection.ok()) return std::vector<Result<size_t>>(blocks.size(), connection.error());
    std::vector<Result<size_t>> results = get_once(**connection, blocks);
    retry_damaged(**connection, blocks, results);
    return results;
  }

  std::vector<Status> put(std::span<const BlockPut> blocks, Backlog backlog) override {
    return send_valid(blocks, [&](std::span<const BlockPut> valid) -> Result<std::vector<Status>> {
      KV_ASSIGN(const auto connection, connect());
      if (connection->attachment) return put_shared(*connection, valid, backlog);
      return put_streamed(*connection->channel, valid, backlog);
    });
  }

  Status flush() override { return tell("Flush", v1::Empty(), Pace::kDurable); }

  Result<size_t> remove(std::span<const Key> keys) override {
    size_t removed = 0;
    for (const BatchRange& batch : split_batches(keys)) {
      KV_ASSIGN(const auto count,
                call<v1::Count>("Delete", with_keys<v1::Keys>(batch.of(keys)), Pace::kDurable));
      removed += count.blocks();
    }
    return removed;
  }

  std::vector<Status> set_pinned(std::span<const Key> keys, bool pinned) override {
    std::vector<Status> results;
    for (const BatchRange& batch : split_batches(keys)) {
      auto request = with_keys<v1::PinRequest>(batch.of(keys));
      request.set_pinned(pinned);
      append_outcome(results, batch.count, call<v1::Outcome>("Pin", request, Pace::kDurable));
    }
    return results;
  }

  Result<StoreStats> stats() override {
    KV_ASSIGN(ServerStats all, server_stats());
    return std::move(all.store);
  }

  Result<std::unique_ptr<RecordWriter>> begin_record(std::string_view name) override {
    KV_TRY(check_record_name(name));
    KV_ASSIGN(auto connection, connect());
    return kvkeep::begin_record(std::move(connection), name);
  }

  Result<Record> find_record(std::string_view name) override {
    KV_ASSIGN(const v1::Name request, named(name));
    KV_ASSIGN(const auto message, call<v1::Record>("FindRecord", request));
    return read_record_message(message);
  }

  Result<std::vector<Record>> list_records() override {
    KV_ASSIGN(const auto connection, connect());
    const auto stream = connection->channel->stream("ListRecords");
    stream->write(v1::Empty());
    stream->end_writing();
    std::vector<Record> records;
    for (v1::Record message; stream->read(message);) {
      KV_ASSIGN(records.emplace_back(), read_record_message(message));
    }
    KV_TRY(stream->finish());
    return records;
  }

  Status remove_record(std::string_view name) override {
    KV_ASSIGN(const v1::Name request, named(name));
    return tell("DeleteRecord", request, Pace::kDurable);
  }

  Status ping() override { return tell("Ping", v1::Empty(), Pace::kPrompt); }
  Status drop_memory_tiers() override { return tell("DropMemory", v1::Empty(), Pace::kDurable); }

  Result<size_t> clear(bool pinned_too) override {
    v1::ClearRequest request;
    request.set_pinned_too(pinned_too);
    KV_ASSIGN(const auto count, call<v1::Count>("Clear", request, Pace::kDurable));
    return count.blocks();
  }

  Result<ServerStats> server_stats() override {
    KV_ASSIGN(const auto message, call<v1::StatsResponse>("Stats", v1::Empty()));
    ServerStats stats{.store = {.io_path = message.io_path()}};
    for (const StatField& field : stat_fields(stats)) {
      if (message.values().contains(field.name)) *field.value = message.values().at(field.name);
    }
    return stats;
  }

  Status register_pages(std::span<const IpcHandle> allocations) override {
    {
      const std::lock_guard lock(mutex_);
      allocations_ =
          std::make_shared<const std::vector<IpcHandle>>(allocations.begin(), allocations.end());
    }
    KV_TRY(connect_pages());
    return {};
  }

  std::vector<Status> get_pages(std::span<const PagedBlock> blocks) override {
    return send_valid(blocks, [&](auto& valid) -> Result<std::vector<Status>> {
      KV_ASSIGN(const auto connection, connect_pages());
      return kvkeep::get_pages(*connection, valid);
    });
  }

  std::vector<Status> put_pages(std::span<const PagedBlock> blocks, Backlog backlog) override {
    return send_valid(blocks, [&](auto& valid) -> Result<std::vector<Status>> {
      KV_ASSIGN(const auto connection, connect_pages());
      return kvkeep::put_pages(*connection, valid, backlog);
    });
  }

 private:
  Result<std::shared_ptr<Connection>> connect() {
    constexpr Clock::duration kLeastRest = std::chrono::milliseconds(100);
    const std::lock_guard lock(mutex_);
    const Clock::time_point start = Clock::now();
    if (connection_.ok() ? (*connection_)->is_alive() : start < next_attempt_) return connection_;
    connection_ = Connection::open(options_);
    // Resting for as long as the attempt took keeps a silent server from stalling every call.
    next_attempt_ = Clock::now() + std::max(kLeastRest, Clock::now() - start);
    return connection_;
  }

  Result<std::shared_ptr<Connection>> connect_pages() {
    KV_ASSIGN(auto connection, connect());
    std::unique_lock lock(mutex_);
    const auto allocations = allocations_;
    lock.unlock();
    KV_TRY(kvkeep::register_pages(*connection, allocations));
    return connection;
  }

  template <class Response>
  Result<Response> call(std::string_view method, const WireMessage& request,
                        Pace pace = Pace::kPrompt) {
    KV_ASSIGN(const auto connection, connect());
    return connection->channel->call<Response>(method, request, pace);
  }

  Status tell(std::string_view method, const WireMessage& request, Pace pace) {
    KV_TRY(call<v1::Empty>(method, request, pace));
    return {};
  }

  const ClientOptions options_;
  std::mutex mutex_;
  Result<std::shared_ptr<Connection>> connection_ = fail(ErrorCode::kIo, "not connected");
  Clock::time_point next_attempt_;
  std::shared_ptr<const std::vector<IpcHandle>> allocations_;
};

}  // namespace

std::unique_ptr<Client> make_client(ClientOptions options) {
  if (options.token.empty()) options.token = token_from_environment();
  return std::make_unique<ReconnectingClient>(std::move(options));
}

}  // namespace kvkeep
