// The gRPC end of the server. Its headers are slow to compile, so they stay in rpc_server.cc.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kvstore/disk/posix.h"
#include "service/address.h"
#include "service/credentials.h"

namespace kvkeep {

class ContextCalls;
class Handlers;
class Metrics;

// Serves sidecar.proto, contexts.proto, and standard health and reflection. Dropping it gives
// running calls two seconds, cancels the rest, and waits for their handlers.
class RpcServer {
 public:
  // Listens on the TCP `addresses`, where all but health checks must bear `token`, and fills in the
  // ports that were 0. `contexts` may be null.
  static Result<std::unique_ptr<RpcServer>> start(Handlers& handlers, ContextCalls* contexts,
                                                  Metrics& metrics, std::vector<Address>& addresses,
                                                  const std::string& token, const TlsFiles& tls);
  virtual ~RpcServer() = default;

  // Serves a connection from a Unix socket, which needs no token.
  virtual void serve(Descriptor connection) = 0;
};

}  // namespace kvkeep
