#include "certify/grid.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <tuple>
#include <utility>

#include "compress/split.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

struct Settings {
  std::string policy;
  std::string family;
  double keep = 1;
  double entries = 0;
  double key_bits = 16;
  double value_bits = 16;
  std::string others;
  bool sized = false;
  double size = 1;

  // At equal size, keys matter more than values, and g32 comes before g128.
  auto order() const { return std::tuple(family, -size, -key_bits, -keep, others.size(), others); }
};

bool read_number(std::string_view text, double most, double& value) {
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end && !text.empty() && value > 0 &&
         value <= most;
}

bool read_setting(std::string_view setting, Settings& settings) {
  const std::string_view value = setting.substr(setting.find('=') + 1);
  const bool was_sized = std::exchange(settings.sized, true);
  if (setting.starts_with("keep=")) return read_number(value, 1, settings.keep);
  if (setting.starts_with("entries=")) {
    return read_number(value, 1e9, settings.entries) && value.find('.') == value.npos;
  }
  if (setting.starts_with("bits=")) {
    settings.others += "spread,";  // So that bits=4 is not taken for k4v4.
    return read_number(value, 16, settings.key_bits) && read_number(value, 16, settings.value_bits);
  }
  int keys = 0;
  int values = 0;
  int length = 0;
  if (std::sscanf(std::string(setting).c_str(), "k%2dv%2d%n", &keys, &values, &length) == 2) {
    if (length < std::ssize(setting)) settings.others += fmt::format("{},", setting.substr(length));
    settings.key_bits = keys;
    settings.value_bits = values;
    return std::min(keys, values) >= 1 && std::max(keys, values) <= 16;
  }
  settings.sized = was_sized;
  settings.others += fmt::format("{},", setting);
  return true;
}

Result<Settings> read_settings(const std::string& policy) {
  Settings settings{policy};
  bool sound = true;
  for (const std::string_view stage : split(policy, '+')) {
    const size_t colon = std::min(stage.find(':'), stage.size());
    if (!settings.family.empty()) settings.family += '+';
    settings.family += stage.substr(0, colon);
    sound &= colon > 0;
    if (colon == stage.size()) continue;
    for (const std::string_view setting : split(stage.substr(colon + 1), ',')) {
      if (!setting.empty() && setting.find_first_not_of("0123456789 ") == setting.npos) {
        return fail(ErrorCode::kInvalid,
                    "the policy {} has a comma in a number; write entries=1024 or keep=0.5",
                    json_quoted(policy));
      }
      sound &= read_setting(setting, settings);
    }
  }
  if (sound && settings.sized) return settings;
  return fail(ErrorCode::kInvalid,
              "the policy {} doesn't give a size, as in snapkv:keep=0.25, h2o:entries=256 or "
              "quant:k4v2",
              json_quoted(policy));
}

}  // namespace

std::vector<std::string> default_policies() {
  std::vector<std::string> policies;
  for (const char* bits : {"k8v8", "k8v4", "k4v4", "k4v2", "k2v2"}) {
    policies.push_back(fmt::format("quant:{}", bits));
  }
  for (const double keep : {0.75, 0.5, 0.25, 0.1}) {
    policies.push_back(fmt::format("kvzip:keep={}", keep));
  }
  for (const double keep : {0.5, 0.25, 0.1, 0.05, 0.02}) {
    policies.push_back(fmt::format("surgeon:keep={}", keep));
    policies.push_back(fmt::format("surgeon:keep={}+quant:k4v4", keep));
  }
  return policies;
}

Result<Grid> make_grid(std::span<const std::string> policies, std::optional<double> tokens) {
  if (policies.empty() || policies.size() > kMaxCandidates) {
    return fail(ErrorCode::kInvalid, "there must be 1 to {} policies beside full, and there are {}",
                kMaxCandidates, policies.size());
  }
  std::vector<Settings> all;
  for (const std::string& policy : policies) {
    KV_ASSIGN(all.emplace_back(), read_settings(policy));
  }
  Grid grid;
  if (!tokens) {
    const auto [least, most] = std::ranges::minmax(all, {}, &Settings::entries);
    if (least.entries == 0 && most.entries > 0) {
      return fail(ErrorCode::kInvalid,
                  "to compare the sizes of {} and {}, a column \"tokens\" must give each context's "
                  "length",
                  json_quoted(least.policy), json_quoted(most.policy));
    }
    tokens = grid.relative_to = most.entries;
  }
  for (Settings& one : all) {
    if (one.entries > 0) one.keep = one.entries / *tokens;
    one.size = one.keep * (one.key_bits + one.value_bits) / 32;
  }
  std::ranges::sort(all, {}, &Settings::order);
  if (const auto twin = std::ranges::adjacent_find(all, {}, &Settings::order); twin != all.end()) {
    return fail(ErrorCode::kInvalid, "{} and {} are the same policy", json_quoted(twin[0].policy),
                json_quoted(twin[1].policy));
  }

  for (const Settings& one : all) {
    grid.candidates.push_back({one.policy, one.family, one.size});
    grid.families += grid.starts_family(grid.candidates.size() - 1);
  }
  return grid;
}

}  // namespace kvkeep
