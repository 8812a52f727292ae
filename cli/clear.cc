#include "cli/command.h"
#include "cli/format.h"
#include "cli/server_choice.h"
#include "kvstore/folder_store.h"

namespace kvkeep::cli {
namespace {

class Clear : public Command {
 public:
  void declare(Options& options) override {
    options.flag("--pinned", "Also the blocks that engines have pinned", &pinned_too_);
    choice_.declare(options);
  }

  Status run(Console& console) override {
    KV_ASSIGN(const ServerChoice::Target target, choice_.resolve());
    KV_ASSIGN(const uint64_t blocks, target.client
                                         ? target.client->clear(pinned_too_)
                                         : clear_folder_store(target.folder, pinned_too_));
    console.print(fmt::format("removed {}\n", format_count(blocks, "cached block")));
    console.print_json(Json::object({{"blocks", blocks}}));
    return {};
  }

 private:
  ServerChoice choice_;
  bool pinned_too_ = false;
};

}  // namespace

std::unique_ptr<Command> make_clear() { return std::make_unique<Clear>(); }

}  // namespace kvkeep::cli
