// The shells' scripts in packaging/completion call this, so they know no command themselves.
#include <algorithm>
#include <cstdlib>

#include "cli/command.h"
#include "cli/open_store.h"
#include "compress/context.h"

namespace kvkeep::cli {
namespace {

using Words = std::vector<std::string>;

// The commands within `group`, which is "" or such as "bench ".
Words commands_in(const std::vector<CommandRow>& rows, std::string_view group) {
  Words names;
  for (const CommandRow& row : rows) {
    if (row.name.starts_with(group) && row.name.find(' ', group.size()) == row.name.npos) {
      names.emplace_back(row.name.substr(group.size()));
    }
  }
  return names;
}

Result<Words> context_names(std::string folder) {
  const char* home = std::getenv("HOME");
  if (folder.starts_with("~/") && home != nullptr) folder.replace(0, 1, home);
  KV_ASSIGN(const auto store, open_shared_store(folder, StoreUse::kRead));
  KV_ASSIGN(const std::vector<ListedContext> contexts, list_contexts(*store));
  Words names;
  for (const ListedContext& context : contexts) names.push_back(context.name);
  return names;
}

Result<Words> arguments_of(Command& command, std::span<const std::string> typed,
                           bool wants_option) {
  Options options;
  command.declare(options);
  Words names = {"--help", "--json"};
  std::vector<const Option*> positionals;
  for (const Option& option : options.all()) {
    option.name.starts_with('-') ? names.push_back(option.name) : positionals.push_back(&option);
  }
  if (wants_option) return names;

  std::string store;
  size_t given = 0;
  for (size_t at = 0; at < typed.size(); ++at) {
    const auto option = std::ranges::find(options.all(), typed[at], &Option::name);
    if (!typed[at].starts_with('-')) {
      ++given;
    } else if (option != options.all().end() && !option->placeholder.empty()) {
      if (++at < typed.size() && typed[at] == "=") ++at;  // As bash cuts "--store=DIR".
      if (at == typed.size()) return Words();
      if (option->name == "--store") store = typed[at];
    }
  }
  if (given < positionals.size() && positionals[given]->name == "NAME") return context_names(store);
  return Words();
}

// What may follow `typed`.
Result<Words> offers_after(std::span<const std::string> typed, bool wants_option) {
  const std::vector<CommandRow> rows = all_commands();
  std::string group;
  for (size_t at = 0; at < typed.size(); ++at) {
    const auto row = std::ranges::find(rows, group + typed[at], &CommandRow::name);
    if (row == rows.end()) return Words();
    if (row->command) return arguments_of(*row->command, typed.subspan(at + 1), wants_option);
    group += typed[at] + ' ';
  }
  if (!wants_option) return commands_in(rows, group);
  return group.empty() ? Words{"--help", "--version"} : Words{"--help"};
}

class Complete : public Command {
 public:
  void declare(Options& options) override {
    options
        .custom("WORD", "", "After --, the command line so far; the last word is completed",
                [this](const std::string& typed) -> Status {
                  words_.push_back(typed);
                  return {};
                })
        .repeats = true;
  }

  Status run(Console& console) override {
    const std::string& start = words_.back();
    KV_ASSIGN(Words offers,
              offers_after(std::span(words_).first(words_.size() - 1), start.starts_with('-')));
    std::erase_if(offers, [&](const std::string& offer) { return !offer.starts_with(start); });
    for (const std::string& offer : offers) console.print(offer + '\n');
    console.print_json(Json::list(offers));
    return {};
  }

 private:
  Words words_;
};

}  // namespace

std::unique_ptr<Command> make_complete() { return std::make_unique<Complete>(); }

}  // namespace kvkeep::cli
