#pragma once

#include <functional>
#include <memory>
#include <string>

#include "service/address.h"
#include "service/credentials.h"

namespace kvkeep {

class Serving;

struct HttpRoutes {
  std::function<Result<std::string>()> metrics;
  Serving* serving = nullptr;  // For /v1, or null. It outlives the server.
  int answers = 0;             // The most that may be under way or waiting at once.
};

// Serves /healthz to anybody, and /metrics and /v1 to those who bear the token, until it is
// dropped, which waits for the answers that are under way.
class HttpServer {
 public:
  // Fills in the port if that was 0.
  static Result<std::unique_ptr<HttpServer>> start(Address& address, const std::string& token,
                                                   const TlsFiles& tls, const HttpRoutes& routes);
  virtual ~HttpServer() = default;
};

}  // namespace kvkeep
