#include "service/sessions.h"

#include "service/credentials.h"
#include "service/limits.h"
#include "service/unix_socket.h"

namespace kvkeep {

LeaseList::~LeaseList() {
  for (const uint64_t id : ids_) store_.release(id);
}

void LeaseList::add(uint64_t lease_id) {
  const std::lock_guard lock(mutex_);
  if (lease_id != 0) ids_.insert(lease_id);
  if (ids_.size() > kMaxSessionLeases) store_.release(ids_.extract(ids_.begin()).value());
}

void LeaseList::release(uint64_t lease_id) {
  const std::lock_guard lock(mutex_);
  if (ids_.erase(lease_id) != 0) store_.release(lease_id);
}

Status Session::register_pages(std::span<const IpcHandle> allocations) {
  const std::lock_guard lock(mutex_);
  // Also if the new registration fails: the old one describes pages that the engine has given up.
  engine_.reset();
  allocations_ = 0;
  KV_ASSIGN(EngineMemory engine, store_.map_engine(allocations));
  engine_ = std::make_shared<const EngineMemory>(std::move(engine));
  allocations_ = allocations.size();
  return {};
}

Result<std::shared_ptr<const EngineMemory>> Session::engine() const {
  const std::lock_guard lock(mutex_);
  if (!engine_) return fail(ErrorCode::kInvalid, "the session has registered no pages");
  return engine_;
}

size_t Session::allocations() const {
  const std::lock_guard lock(mutex_);
  return allocations_;
}

Result<SharedMemory> Sessions::admit(int socket) const {
  KV_ASSIGN(const Datagram greeting, receive_datagram(socket));
  if (greeting.bytes != kAttachGreeting) {
    return fail(ErrorCode::kUnsupported, "this server attaches only {}", kAttachGreeting);
  }
  const std::lock_guard lock(mutex_);
  if (sessions_.size() >= kMaxSessions) {
    return fail(ErrorCode::kExhausted, "the server has {} sessions already", kMaxSessions);
  }
  return SharedMemory::map(greeting.descriptor.number(), SharedMemory::Access::kWrite,
                           kMaxStagingBytes);
}

Result<uint64_t> Sessions::attach(Descriptor socket) {
  uint64_t id = 0;
  const std::string_view id_bytes(reinterpret_cast<const char*>(&id), sizeof id);
  const int peer = socket.number();
  Result<SharedMemory> staging = admit(peer);
  if (!staging.ok()) {
    KV_TRY(send_datagram(peer, std::string(id_bytes) + staging.error().message, -1));
    return staging.error();
  }
  while (id == 0) fill_random(std::as_writable_bytes(std::span(&id, 1)));
  auto session = std::make_shared<Session>(store_, std::move(socket), *std::move(staging));
  // Under the lock, so that the client's first call finds the session.
  const std::lock_guard lock(mutex_);
  KV_TRY(send_datagram(peer, id_bytes, store_.pool_descriptor()));
  sessions_.emplace(id, std::move(session));
  return id;
}

void Sessions::end(uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto dropped_outside_the_lock = sessions_.extract(id);
  lock.unlock();
}

Result<std::shared_ptr<Session>> Sessions::find(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(id); found != sessions_.end()) return found->second;
  return fail(ErrorCode::kCancelled, "there is no such session; attach one on the Unix socket");
}

Result<std::shared_ptr<LeaseList>> Sessions::leases_of(uint64_t id) const {
  if (id == 0) return unattached_;
  KV_ASSIGN(const auto session, find(id));
  return std::shared_ptr<LeaseList>(session, &session->leases());
}

void Sessions::count(ServerStats& stats) const {
  const std::lock_guard lock(mutex_);
  stats.sessions = sessions_.size();
  for (const auto& [id, session] : sessions_) stats.engine_allocations += session->allocations();
}

}  // namespace kvkeep
