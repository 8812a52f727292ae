#include "cli/options.h"

namespace kvkeep::cli {
namespace {

Option::Take unless_empty(std::function<void(const std::string&)> assign) {
  return [assign = std::move(assign)](const std::string& typed) -> Status {
    if (typed.empty()) return fail(ErrorCode::kInvalid, "the value is empty");
    assign(typed);
    return {};
  };
}

}  // namespace

Option& Options::custom(std::string name, std::string placeholder, std::string help,
                        Option::Take take) {
  const bool positional = !name.starts_with('-');
  return options_.emplace_back(Option{.name = std::move(name),
                                      .placeholder = std::move(placeholder),
                                      .help = std::move(help),
                                      .take = std::move(take),
                                      .required = positional});
}

Option& Options::flag(std::string name, std::string help, bool* value) {
  return custom(std::move(name), "", std::move(help), [value](const std::string&) -> Status {
    *value = true;
    return {};
  });
}

Option& Options::text(std::string name, std::string placeholder, std::string help,
                      std::string* value) {
  Option& option = custom(std::move(name), std::move(placeholder), std::move(help),
                          unless_empty([value](const std::string& typed) { *value = typed; }));
  option.default_text = *value;
  return option;
}

Option& Options::path(std::string name, std::string placeholder, std::string help,
                      std::filesystem::path* value) {
  Option& option = custom(std::move(name), std::move(placeholder), std::move(help),
                          unless_empty([value](const std::string& typed) { *value = typed; }));
  option.default_text = value->string();
  return option;
}

Option& Options::texts(std::string name, std::string placeholder, std::string help,
                       std::vector<std::string>* values) {
  Option& option =
      custom(std::move(name), std::move(placeholder), std::move(help),
             unless_empty([values](const std::string& typed) { values->push_back(typed); }));
  option.repeats = true;
  return option;
}

Option& Options::paths(std::string name, std::string help,
                       std::vector<std::filesystem::path>* values) {
  Option& option =
      custom(std::move(name), "", std::move(help),
             unless_empty([values](const std::string& typed) { values->emplace_back(typed); }));
  option.repeats = true;
  return option;
}

}  // namespace kvkeep::cli
