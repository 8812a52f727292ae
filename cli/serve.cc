#include <malloc.h>
#include <sys/resource.h>

#include <csignal>

#include "app/folders.h"
#include "app/serving/settings.h"
#include "base/machine.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/server_options.h"
#include "cli/shared_options.h"
#include "kernels/cuda/device_memory.h"
#include "service/log.h"
#include "service/server.h"
#include "service/sizes.h"

namespace kvkeep::cli {
namespace {

// Each client takes two descriptors, and the usual soft limit is 1,024.
void allow_many_files() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Json to_json(const ServerOptions& served) {
  return Json::object({{"listen", Json::list(served.listen, std::mem_fn(&Address::text))},
                       {"http", served.http ? Json(served.http->text()) : Json()},
                       {"hbm_bytes", served.tiers.hbm_bytes},
                       {"dram_bytes", served.tiers.dram_bytes},
                       {"disk_bytes", served.tiers.disk_bytes}});
}

class Serve : public Command {
 public:
  void declare(Options& options) override {
    declare_store(options, &server_.folder);
    declare_address(options, "--listen", "unix:PATH or HOST:PORT, beside the store's sidecar.sock",
                    [this](Address address) { server_.listen.push_back(std::move(address)); })
        .repeats = true;
    declare_address(options, "--http", "HOST:PORT for the OpenAI-style /v1, /metrics and /healthz",
                    [this](Address address) { server_.http = std::move(address); });
    declare_size(options, "--hbm", "The GPU tier, such as 8GiB", &hbm_).default_text = "none";
    declare_size(options, "--dram", "The memory tier", &dram_).default_text =
        "a quarter of the memory, up to 4GiB";
    declare_size(options, "--disk", "The disk tier", &disk_).default_text =
        "half of the free space, up to 100GB";
    options.custom("--remote", "URL", "redis[s]://HOST:PORT, to share blocks between sidecars",
                   [this](const std::string& typed) -> Status {
                     KV_ASSIGN(server_.remote, RedisOptions::parse(typed));
                     return {};
                   });
    options.path("--remote-password", "FILE", "Its password, which `ps` would show in the URL",
                 &remote_password_);
    options.path("--remote-ca", "FILE", "The PEM certificate that vouches for it", &remote_ca_);
    options.text("--group", "GROUP", "Let this group use the Unix sockets of --listen",
                 &server_.group);
    options.path("--tls-cert", "FILE", "A PEM certificate for TCP", &server_.tls.certificate);
    options.path("--tls-key", "FILE", "Its key", &server_.tls.key);
    options.flag("--allow-plaintext", "Serve beyond loopback without TLS",
                 &server_.allow_plaintext);
    options.texts("--model", "MODEL", "Load only this one, and compress with it; may be repeated",
                  &serving_.models);
    options.number("--batch", "The most requests to answer together", &serving_.batch, 1, 64);
    options.number("--queue", "The most that may wait beside those", &serving_.queue, 0, 128);
    declare_size(options, "--loaded", "For contexts and conversations in use", &loaded_)
        .default_text = "as much as --dram";
    options.path("--certificate", "FILE", "Answer questions under the policy that it selects",
                 &certificate_);
    options.number("--sample", "The share of them to compare with the full cache",
                   &serving_.sample_share, 0, 1);
    declare_device(options, &serving_.device);
  }

  Status run(Console& console) override {
    // While Ctrl-C still ends the process, and the store is free.
    for (const std::string& model : serving_.models) {
      KV_TRY(find_model({.model = model}, console.progress()));
    }

    // Before any thread starts, so that all inherit the mask.
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stops, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
    allow_many_files();
    // Calls run on any of gRPC's threads. By default each would keep the largest buffers that it
    // ever freed, in an arena of its own.
    mallopt(M_ARENA_MAX, 2);

    KV_ASSIGN(server_.folder, store_folder(server_.folder));
    server_.token = token_from_environment();
    KV_TRY(choose_remote());
    KV_TRY(choose_tiers());
    KV_ASSIGN(serving_.enforcement, make_enforcement(certificate_, server_.folder));
    serving_.loaded_bytes = loaded_.value_or(server_.tiers.dram_bytes);
    server_.serving = std::make_shared<ServingSettings>(serving_);
    KV_ASSIGN(auto server, Server::start(server_));
    const TierOptions& tiers = server_.tiers;
    log_info(fmt::format("ready, with {} of HBM, {} of DRAM and {} of disk",
                         format_bytes(tiers.hbm_bytes), format_bytes(tiers.dram_bytes),
                         format_bytes(tiers.disk_bytes)));
    console.print_json(to_json(server->options()));
    KV_TRY(console.finish());

    int received = 0;
    sigwait(&stops, &received);
    log_info("stopping; a second signal gives up the backlog");
    pthread_sigmask(SIG_UNBLOCK, &stops, nullptr);
    server.reset();
    log_info("stopped");
    return {};
  }

 private:
  Status choose_remote() {
    if (!server_.remote) {
      if (remote_password_.empty() && remote_ca_.empty()) return {};
      return fail(ErrorCode::kInvalid, "--remote-password and --remote-ca need --remote");
    }
    server_.remote->tls_authority = remote_ca_;
    if (remote_password_.empty()) return {};
    // Somebody may give the password itself, so the error doesn't quote the argument.
    Result<std::string> password = read_secret(remote_password_);
    if (!password.ok()) {
      return fail(ErrorCode::kInvalid, "--remote-password names no readable file with a password");
    }
    server_.remote->password = *std::move(password);
    return {};
  }

  Status choose_tiers() {
    const uint64_t memory_bytes = usable_memory_bytes();
    TierOptions& tiers = server_.tiers;
    tiers.dram_bytes = dram_.value_or(default_dram_bytes(memory_bytes));
    tiers.disk_bytes = disk_ ? *disk_ : default_disk_bytes(server_.folder, memory_bytes);
    tiers.hbm_bytes = hbm_.value_or(0);
    KV_TRY(check_tier_sizes(tiers, memory_bytes));
    if (tiers.hbm_bytes != 0) {
      KV_ASSIGN(tiers.device, cuda::make_device_memory());
    }
    return {};
  }

  ServerOptions server_;
  ServingSettings serving_;
  std::filesystem::path certificate_;
  std::optional<uint64_t> hbm_, dram_, disk_, loaded_;
  std::filesystem::path remote_password_, remote_ca_;
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<Serve>(); }

}  // namespace kvkeep::cli
