// The C++ client of a sidecar. examples/client.cc shows its use.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kvstore/engine_memory.h"
#include "kvstore/store.h"
#include "service/address.h"
#include "service/stats.h"

namespace kvkeep {

enum class Tls {
  kAuto,  // Beyond loopback, and wherever `tls_authority` is given.
  kOn,
  kOff,
};

struct ClientOptions {
  Address address;
  // For each step of a call: a connection, a look-up, a window of blocks. Steps that wait for the
  // disk to sync, such as a flush or a commit, get sixty times as long.
  std::chrono::milliseconds deadline{5000};

  // These apply to TCP.
  std::string token;  // If it is empty, KVKEEP_TOKEN.
  Tls tls = Tls::kAuto;
  std::filesystem::path tls_authority;  // A PEM file to trust, in place of the system's.
};

// Thread-safe. Blocks move through shared memory on a Unix socket, and in streams over TCP; either
// way each is verified as it arrives. It connects at the first call, and again whenever the
// connection has failed. Meanwhile calls fail at once, with kIo.
class Client : public Store {
 public:
  // The empty call.
  virtual Status ping() = 0;
  virtual Result<ServerStats> server_stats() = 0;
  // As those of TieredStore.
  virtual Result<size_t> clear(bool pinned_too) = 0;
  virtual Status drop_memory_tiers() = 0;

  // Lets the server map an engine's GPU allocations, in place of earlier ones, until this client is
  // dropped or its process dies. A restarted server is given them again. kUnsupported over TCP, or
  // without an HBM tier.
  virtual Status register_pages(std::span<const IpcHandle> allocations) = 0;

  // As those of TieredStore. They return only when the server has let go of the pages, even if that
  // is after the deadline: a late copy would be wrong KV. So they outwait a frozen server.
  virtual std::vector<Status> get_pages(std::span<const PagedBlock> blocks) = 0;
  virtual std::vector<Status> put_pages(std::span<const PagedBlock> blocks, Backlog backlog) = 0;
};

std::unique_ptr<Client> make_client(ClientOptions options);

}  // namespace kvkeep
