#include "app/model_files.h"
#include "cli/command.h"
#include "cli/open_store.h"
#include "cli/reports.h"
#include "cli/shared_options.h"

namespace kvkeep::cli {
namespace {

Json listed_json(const ListedContext& listed) {
  if (listed.summary.ok()) return Json::object(stored_fields(*listed.summary));
  return Json::object({{"name", listed.name},
                       {"tokens", Json()},
                       {"policy", Json()},
                       {"bytes", Json()},
                       {"error", listed.summary.error().message}});
}

std::vector<std::string> to_row(const ListedContext& listed) {
  if (!listed.summary.ok()) {
    return {listed.name, "-", "-", "-", "-", listed.summary.error().message};
  }
  const ContextSummary& context = *listed.summary;
  return {context.name,          format_count(context.tokens),
          context.policy,        format_bytes(context.bytes),
          format_kl(context.kl), parse_model_reference(context.model).model};
}

class Ls : public Command {
 public:
  void declare(Options& options) override { declare_store(options, &store_); }

  Status run(Console& console) override {
    KV_ASSIGN(const auto store, open_shared_store(store_, StoreUse::kRead));
    KV_ASSIGN(const std::vector<ListedContext> contexts, list_contexts(*store));
    Table table = {{"NAME", "TOKENS", "POLICY", "SIZE", "KL", "MODEL"}};
    for (const ListedContext& listed : contexts) table.push_back(to_row(listed));
    console.print(format_table(table));
    console.print_json(Json::list(contexts, listed_json));
    return {};
  }

 private:
  std::filesystem::path store_;
};

}  // namespace

std::unique_ptr<Command> make_ls() { return std::make_unique<Ls>(); }

}  // namespace kvkeep::cli
