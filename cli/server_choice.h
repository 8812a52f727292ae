#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "cli/options.h"
#include "service/client.h"

namespace kvkeep::cli {

// The options by which a command names a store, or a server.
class ServerChoice {
 public:
  struct Target {
    std::filesystem::path folder;
    std::unique_ptr<Client> client;  // Null if no server was named, and none owns the folder.
  };

  void declare(Options& options);
  Result<Target> resolve() const;

 private:
  std::filesystem::path folder_;
  std::optional<Address> address_;
  std::filesystem::path tls_authority_;
  bool plaintext_ = false;
};

}  // namespace kvkeep::cli
