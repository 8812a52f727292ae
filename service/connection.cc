#include "service/connection.h"

#include <cstring>

#include "service/unix_socket.h"

namespace kvkeep {
namespace {

constexpr std::string_view kArrivedDamaged =
    "a block failed its checksum; its lease may have ended";

Result<Attachment> attach(const ClientOptions& options) {
  using enum SharedMemory::Access;
  KV_ASSIGN(Descriptor socket, connect_unix(options.address.socket));
  KV_ASSIGN(const Descriptor memory, make_staging_memory(2 * kMaxBlockBytes));
  KV_ASSIGN(SharedMemory staging, SharedMemory::map(memory.number(), kWrite));
  KV_TRY(send_datagram(socket.number(), kAttachGreeting, memory.number()));
  const std::string server = "the server at " + options.address.text();
  if (!is_readable(socket.number(), options.deadline)) {
    return fail(ErrorCode::kIo, "{} did not answer in time", server);
  }
  KV_ASSIGN(const Datagram answer, receive_datagram(socket.number()));
  uint64_t session = 0;
  if (answer.bytes.size() < sizeof session) return fail(ErrorCode::kIo, "{} hung up", server);
  std::memcpy(&session, answer.bytes.data(), sizeof session);
  if (session == 0) {
    return fail(ErrorCode::kIo, "{} refused: {}", server, answer.bytes.substr(sizeof session));
  }
  KV_ASSIGN(SharedMemory pool, SharedMemory::map(answer.descriptor.number(), kRead));
  return Attachment{std::move(socket), session, std::move(pool), std::move(staging),
                    options.deadline};
}

}  // namespace

Result<std::shared_ptr<Connection>> Connection::open(const ClientOptions& options) {
  auto connection = std::make_shared<Connection>();
  if (options.address.is_unix()) {
    KV_ASSIGN(connection->attachment, attach(options));
  }
  KV_ASSIGN(connection->channel, Channel::open(options));
  if (!connection->attachment) KV_TRY(connection->channel->call("Ping"));
  return connection;
}

bool Connection::is_alive() const {
  return !out_of_step && channel->health().ok() &&
         !(attachment && hangs_up(attachment->socket.number(), {}));
}

Status Connection::check_staging() const {
  KV_TRY(channel->health());
  return out_of_step ? fail(ErrorCode::kIo, "the server did not keep up with a put") : Status();
}

void append_outcome(std::vector<Status>& results, size_t count,
                    const Result<v1::Outcome>& outcome) {
  if (!outcome.ok()) return results.resize(results.size() + count, outcome.error());
  const std::vector<Status> each = read_failures(outcome->failures(), count);
  results.insert(results.end(), each.begin(), each.end());
}

Result<std::vector<Status>> read_found(const v1::Found& found, size_t asked) {
  const size_t count = found.sizes_size();
  if (count == 0 || count > asked || found.checksums_size() != found.sizes_size()) {
    return fail(ErrorCode::kIo, "the server answered {} keys with {} blocks", asked, count);
  }
  return read_failures(found.failures(), count);
}

Result<size_t> verified(const v1::Found& found, int index, uint64_t checksum) {
  if (checksum == found.checksums(index)) return found.sizes(index);
  return fail(ErrorCode::kDamaged, "{}", kArrivedDamaged);
}

bool arrived_damaged(const Result<size_t>& result) {
  return !result.ok() && result.error().message == kArrivedDamaged;
}

std::byte* stage(const Attachment& attachment, size_t bytes, size_t& offset, v1::Staged& staged) {
  constexpr size_t kCacheLine = 64;
  std::byte* const place = attachment.staging.data() + offset;
  staged.set_session(attachment.session);
  staged.add_offsets(offset);
  offset += (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
  return place;
}

}  // namespace kvkeep
