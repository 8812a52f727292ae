#include "cli/server_choice.h"

#include "app/folders.h"
#include "cli/server_options.h"
#include "cli/shared_options.h"
#include "kvstore/folder_store.h"
#include "service/credentials.h"

namespace kvkeep::cli {

void ServerChoice::declare(Options& options) {
  declare_store(options, &folder_);
  declare_address(options, "--server", "unix:PATH or HOST:PORT", [this](Address address) {
    address_ = std::move(address);
  }).default_text = "the store's own";
  options.path("--tls-ca", "FILE", "The PEM certificate that vouches for the server",
               &tls_authority_);
  options.flag("--allow-plaintext", "Connect beyond loopback without TLS", &plaintext_);
}

Result<ServerChoice::Target> ServerChoice::resolve() const {
  KV_ASSIGN(const auto folder, store_folder(folder_));
  if (!address_ && !is_served(folder)) return Target{folder};
  ClientOptions client{.address = address_.value_or(Address::of_store(folder)),
                       .tls = plaintext_ ? Tls::kOff : Tls::kAuto,
                       .tls_authority = tls_authority_};
  // The store's token is for its own server, so it never leaves this host.
  if (client.address.is_loopback() && token_from_environment().empty()) {
    if (const auto kept = read_secret(token_file(folder)); kept.ok()) client.token = *kept;
  }
  return Target{folder, make_client(std::move(client))};
}

}  // namespace kvkeep::cli
