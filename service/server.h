// The sidecar: a TieredStore behind gRPC, with metrics and answers from its contexts over HTTP.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/remote/redis_tier.h"
#include "kvstore/tiered_store.h"
#include "service/address.h"
#include "service/credentials.h"

namespace kvkeep {

struct ServingSettings;

struct ServerOptions {
  std::filesystem::path folder;
  TierOptions tiers;
  std::optional<RedisOptions> remote;              // Becomes `tiers.remote`.
  std::shared_ptr<const ServingSettings> serving;  // Null for a store that runs no model.

  std::vector<Address> listen;  // Beside Address::of_store(folder).
  std::optional<Address> http;
  std::string group;  // Who besides the owner may use the Unix sockets in `listen`.

  std::string token;  // For TCP. If it is empty, the one that is kept in the store.
  TlsFiles tls;
  bool allow_plaintext = false;  // Waives TLS beyond loopback.
};

// Serves from start() until it is dropped. Then it stops listening, gives running calls two
// seconds, and writes out the backlog.
class Server {
 public:
  static Result<std::unique_ptr<Server>> start(ServerOptions options);
  ~Server();

  // As it serves: every port is a real one, and `listen` has TCP first, then every Unix socket.
  const ServerOptions& options() const;

 private:
  struct Parts;

  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace kvkeep
