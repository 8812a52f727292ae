#include "service/server.h"

#include <algorithm>
#include <atomic>

#include "app/serving/serving.h"
#include "service/context_calls.h"
#include "service/handlers.h"
#include "service/http_server.h"
#include "service/local_listener.h"
#include "service/log.h"
#include "service/metrics.h"
#include "service/rpc_server.h"
#include "service/serving_stats.h"
#include "service/stop_watchdog.h"

namespace kvkeep {
namespace {

std::vector<Address> tcp_addresses(const ServerOptions& options) {
  std::vector<Address> addresses = options.listen;
  if (options.http) addresses.push_back(*options.http);
  std::erase_if(addresses, std::mem_fn(&Address::is_unix));
  return addresses;
}

// All that can be refused before anything is created.
Status check_options(const ServerOptions& options) {
  KV_TRY(check_tls_files(options.tls));
  if (options.http && options.http->is_unix()) {
    return fail(ErrorCode::kInvalid, "HTTP is served on HOST:PORT, not on a Unix socket");
  }
  if (!options.group.empty() && std::ranges::none_of(options.listen, &Address::is_unix)) {
    return fail(ErrorCode::kInvalid, "a group needs --listen unix:PATH, outside the store");
  }
  for (const Address& address : tcp_addresses(options)) {
    if (!address.is_loopback() && options.tls.certificate.empty() && !options.allow_plaintext) {
      return fail(ErrorCode::kInvalid,
                  "{} is beyond loopback: give --tls-cert and --tls-key, or --allow-plaintext",
                  address.text());
    }
  }
  return {};
}

}  // namespace

// Dropped from the bottom up.
struct Server::Parts {
  ServerOptions options;
  std::atomic<bool> remote_up = false;
  std::unique_ptr<TieredStore> store;
  std::unique_ptr<Sessions> sessions;
  std::unique_ptr<Handlers> handlers;
  std::unique_ptr<Serving> serving;
  std::unique_ptr<ContextCalls> contexts;
  Metrics metrics;
  std::unique_ptr<RpcServer> rpc;
  std::unique_ptr<LocalListener> local;
  std::unique_ptr<HttpServer> http;

  Result<ServerStats> stats() const {
    ServerStats result{.remote_up = remote_up};
    KV_ASSIGN(result.store, store->stats());
    sessions->count(result);
    return result;
  }

  Status open_store() {
    TierOptions tiers = options.tiers;
    if (options.remote) {
      KV_ASSIGN(tiers.remote, open_redis_tier(*options.remote, [this](const Status& state) {
                  remote_up = state.ok();
                  if (state.ok()) return log_info("the remote tier is up");
                  log_warning(state.error().within("the remote tier is down").message);
                }));
    }
    KV_ASSIGN(store, TieredStore::open(options.folder, std::move(tiers)));
    sessions = std::make_unique<Sessions>(*store);
    handlers = std::make_unique<Handlers>(*store, *sessions, [this] { return stats(); });
    return {};
  }

  Status start_serving() {
    if (!options.serving) return {};
    ServingSettings settings = *options.serving;
    settings.warn = log_warning;
    settings.only_owner_writes =
        options.group.empty() && std::ranges::all_of(options.listen, &Address::is_unix);
    if (const auto& certificate = settings.enforcement.certificate) {
      log_info("the certificate selects " + certificate->selected);
    }
    KV_ASSIGN(serving, Serving::start(*store, std::move(settings)));
    contexts = std::make_unique<ContextCalls>(*serving);
    return {};
  }

  HttpRoutes http_routes() {
    const auto text = [this]() -> Result<std::string> {
      KV_ASSIGN(const ServerStats now, stats());
      if (!serving) return metrics.text(now);
      return with_serving_stats(*serving, std::bind_front(&Metrics::text, &metrics, now));
    };
    return {text, serving.get(), serving ? options.serving->batch + options.serving->queue : 0};
  }

  Status settle_token() {
    if (tcp_addresses(options).empty()) return {};
    if (options.token.empty()) {
      KV_ASSIGN(options.token, keep_token(options.folder));
      log_info("the token is in " + token_file(options.folder).string());
    }
    return check_token(options.token);
  }

  Status listen() {
    std::vector<Address> local_addresses, served;
    for (const Address& address : options.listen) {
      (address.is_unix() ? local_addresses : served).push_back(address);
    }
    KV_ASSIGN(rpc, RpcServer::start(*handlers, contexts.get(), metrics, served, options.token,
                                    options.tls));
    if (options.http) {
      KV_ASSIGN(http, HttpServer::start(*options.http, options.token, options.tls, http_routes()));
    }

    std::vector<UnixListener> sockets;
    const auto open = [&](const Address& address, const std::string& group) -> Status {
      const auto is_open = [&](const Address& other) {
        std::error_code absent;
        return other.is_unix() &&
               std::filesystem::equivalent(("." / other.socket).parent_path(),
                                           ("." / address.socket).parent_path(), absent) &&
               other.socket.filename() == address.socket.filename();
      };
      if (std::ranges::any_of(served, is_open)) return {};
      KV_ASSIGN(UnixListener socket, UnixListener::open(address.socket, group));
      sockets.push_back(std::move(socket));
      served.push_back(address);
      return {};
    };
    for (const Address& address : local_addresses) KV_TRY(open(address, options.group));
    KV_TRY(open(Address::of_store(options.folder), ""));
    local = std::make_unique<LocalListener>(
        std::move(sockets), *sessions, [this](Descriptor peer) { rpc->serve(std::move(peer)); });
    options.listen = std::move(served);
    return {};
  }
};

Result<std::unique_ptr<Server>> Server::start(ServerOptions options) {
  KV_TRY(check_options(options));
  auto parts = std::make_unique<Parts>();
  parts->options = std::move(options);
  KV_TRY(parts->open_store());
  KV_TRY(parts->settle_token());
  KV_TRY(parts->start_serving());
  KV_TRY(parts->listen());

  KV_ASSIGN(const StoreStats stats, parts->store->stats());
  log_info(fmt::format("opened {}: {} blocks and {} records; {}", parts->options.folder.string(),
                       stats.disk.blocks, stats.records, stats.io_path));
  for (const Address& address : parts->options.listen) log_info("listening on " + address.text());
  if (const auto& http = parts->options.http) log_info("serving HTTP on " + http->text());
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() {
  const std::jthread watchdog =
      exit_if_stuck(parts_->store->write_progress(), parts_->options.tiers.write_deadline);
  // Answers end first, since the listeners wait for their callers.
  if (parts_->serving) parts_->serving->scheduler().stop();
  parts_.reset();
}

const ServerOptions& Server::options() const { return parts_->options; }

}  // namespace kvkeep
