#include "cli/command.h"
#include "cli/format.h"
#include "cli/server_choice.h"
#include "kvstore/folder_store.h"

namespace kvkeep::cli {
namespace {

class Stats : public Command {
 public:
  void declare(Options& options) override { choice_.declare(options); }

  Status run(Console& console) override {
    KV_ASSIGN(const ServerChoice::Target target, choice_.resolve());
    const bool served = target.client != nullptr;
    KV_ASSIGN(ServerStats stats,
              served ? target.client->server_stats() : read_folder(target.folder));
    if (!served) console.note("No server is running, so these figures are the folder's.");

    std::vector<std::vector<std::string>> rows = {{"io_path", stats.store.io_path}};
    std::vector<std::pair<std::string, Json>> fields = {{"served", served},
                                                        {"io_path", stats.store.io_path}};
    for (const StatField& field : stat_fields(stats)) {
      const uint64_t value = *field.value;
      rows.push_back(
          {field.name, field.name.ends_with("_bytes") ? format_bytes(value) : format_count(value)});
      fields.emplace_back(field.name, value);
    }
    console.print(format_table(rows));
    console.print_json(Json::object(fields));
    return {};
  }

 private:
  static Result<ServerStats> read_folder(const std::filesystem::path& folder) {
    KV_ASSIGN(const auto store, open_folder_store(folder));
    KV_ASSIGN(StoreStats stats, store->stats());
    return ServerStats{.store = std::move(stats)};
  }

  ServerChoice choice_;
};

}  // namespace

std::unique_ptr<Command> make_stats() { return std::make_unique<Stats>(); }

}  // namespace kvkeep::cli
