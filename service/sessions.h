// What the server holds for each client that has attached to the pool.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "kvstore/disk/posix.h"
#include "kvstore/tiered_store.h"
#include "service/shared_memory.h"
#include "service/stats.h"

namespace kvkeep {

// The leases of one client, which end with it. Thread-safe.
class LeaseList {
 public:
  explicit LeaseList(TieredStore& store) : store_(store) {}
  ~LeaseList();

  // Ignores 0.
  void add(uint64_t lease_id);
  // Ignores a lease that is not in the list.
  void release(uint64_t lease_id);

 private:
  TieredStore& store_;
  std::mutex mutex_;
  std::set<uint64_t> ids_;
};

// Thread-safe. Running calls share it, so its socket closes only after the last has returned and
// the engine's pages are unmapped: that tells the client that its memory is its own again.
class Session {
 public:
  Session(TieredStore& store, Descriptor socket, SharedMemory staging)
      : store_(store), socket_(std::move(socket)), staging_(std::move(staging)), leases_(store) {}

  int socket() const { return socket_.number(); }
  const SharedMemory& staging() const { return staging_; }
  LeaseList& leases() { return leases_; }

  Status register_pages(std::span<const IpcHandle> allocations);
  Result<std::shared_ptr<const EngineMemory>> engine() const;
  size_t allocations() const;

 private:
  TieredStore& store_;
  Descriptor socket_;
  SharedMemory staging_;
  LeaseList leases_;
  mutable std::mutex mutex_;
  std::shared_ptr<const EngineMemory> engine_;
  size_t allocations_ = 0;
};

// Thread-safe.
class Sessions {
 public:
  explicit Sessions(TieredStore& store)
      : store_(store), unattached_(std::make_shared<LeaseList>(store)) {}

  // Answers the greeting that waits on `socket`, and gives the new session's id, which is random.
  Result<uint64_t> attach(Descriptor socket);
  void end(uint64_t id);

  // kCancelled for an unknown id.
  Result<std::shared_ptr<Session>> find(uint64_t id) const;
  // For an id of 0, those of all the clients that have no session.
  Result<std::shared_ptr<LeaseList>> leases_of(uint64_t id) const;

  void count(ServerStats& stats) const;

 private:
  Result<SharedMemory> admit(int socket) const;

  TieredStore& store_;
  const std::shared_ptr<LeaseList> unattached_;
  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Session>> sessions_;
};

}  // namespace kvkeep
