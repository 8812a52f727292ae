#include "compress/compact/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "compress/parse_number.h"
#include "compress/split.h"

namespace kvkeep::compact {
namespace {

// In the order of their enums.
constexpr std::string_view kMethods[] = {"streaming", "snapkv", "h2o", "kvzip", "am", "surgeon"};
constexpr std::string_view kQueries[] = {"queries=quotes", "queries=repeat", "queries=study",
                                         "queries=repeat-study"};

struct Switch {
  std::string_view text;
  bool Settings::*member;
  bool value;
};

constexpr Switch kSwitches[] = {
    {"on-policy", &Settings::on_policy, true},
    {"without=budgets", &Settings::uneven, false},
    {"without=compensation", &Settings::compensate, false},
    {"without=biases", &Settings::biases, false},
    {"without=values", &Settings::values, false},
    {"without=rounding", &Settings::rounding, false},
};

Settings defaults(Method method, bool published, bool portable) {
  if (method == Method::kAttentionMatching) {
    return {.method = method, .queries = Queries::kRepeat, .published = true, .compensate = false};
  }
  if (portable && method == Method::kSurgeon) {
    return {.queries = Queries::kQuotesAndStudy,
            .portable = true,
            .on_policy = true,
            .uneven = false,
            .rounding = false};
  }
  if (!published || method != Method::kSurgeon) return {.method = method};
  return {
      .queries = Queries::kRepeatAndStudy, .published = true, .on_policy = true, .rounding = false};
}

bool parse_size(std::string_view option, Settings& settings) {
  if (settings.keep != 0 || settings.entries != 0) return false;
  if (parse_number(option, "keep=", 0, 1, settings.keep)) return settings.keep > 0;
  return parse_number(option, "entries=", 1, INT_MAX, settings.entries);
}

bool parse_option(std::string_view option, Settings& settings) {
  if (option.starts_with("keep=") || option.starts_with("entries=")) {
    return parse_size(option, settings);
  }
  if (settings.method != Method::kSurgeon) return false;

  if (const auto* name = std::ranges::find(kQueries, option); name != std::end(kQueries)) {
    settings.queries = static_cast<Queries>(name - kQueries);
    return true;
  }
  const Switch* found = std::ranges::find(kSwitches, option, &Switch::text);
  if (found == std::end(kSwitches)) return option == (settings.portable ? "portable" : "published");
  settings.*found->member = found->value;
  return true;
}

}  // namespace

double Settings::share(int tokens) const {
  return keep != 0 ? keep : std::min(1.0, static_cast<double>(entries) / std::max(tokens, 1));
}

std::string Settings::text() const {
  std::string text(kMethods[static_cast<int>(method)]);
  text += keep != 0 ? fmt::format(":keep={}", keep) : fmt::format(":entries={}", entries);
  if (published && method == Method::kSurgeon) text += ",published";
  if (portable) text += ",portable";
  const Settings usual = defaults(method, published, portable);
  if (queries != usual.queries) text += fmt::format(",{}", kQueries[static_cast<int>(queries)]);
  for (const Switch& option : kSwitches) {
    if (this->*option.member != usual.*option.member) text += fmt::format(",{}", option.text);
  }
  return text;
}

std::optional<Method> find_method(std::string_view name) {
  const auto* found = std::ranges::find(kMethods, name);
  if (found == std::end(kMethods)) return std::nullopt;
  return static_cast<Method>(found - kMethods);
}

std::optional<Settings> parse_settings(Method method, std::string_view arguments) {
  const std::vector<std::string_view> options = split(arguments, ',');
  Settings settings = defaults(method, std::ranges::count(options, "published") != 0,
                               std::ranges::count(options, "portable") != 0);
  for (const std::string_view option : options) {
    if (!parse_option(option, settings)) return std::nullopt;
  }
  if (settings.keep == 0 && settings.entries == 0) return std::nullopt;
  return settings;
}

}  // namespace kvkeep::compact
