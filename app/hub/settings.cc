#include "app/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

// An empty variable counts as unset.
std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

fs::path home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(geteuid());
  return user ? user->pw_dir : "/";
}

fs::path path_variable(const char* name, const fs::path& otherwise) {
  const std::string value = variable(name, otherwise);
  return value.starts_with("~/") ? home_folder() / value.substr(2) : fs::path(value);
}

Result<std::chrono::seconds> timeout_variable(const char* name, std::chrono::seconds otherwise) {
  constexpr double kLongest = 24 * 60 * 60;  // libcurl takes an int of milliseconds.
  const std::string value = variable(name, "0");
  double seconds = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), seconds);
  if (error != std::errc() || *end != '\0' || !(seconds >= 0)) {
    return fail(ErrorCode::kInvalid, "{} must be a number of seconds", name);
  }
  if (seconds == 0) return otherwise;
  return std::chrono::seconds(static_cast<int64_t>(std::clamp(seconds, 1.0, kLongest)));
}

Result<std::string> read_token(const fs::path& token_file) {
  std::string token = variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN"));
  if (token.empty()) std::getline(std::ifstream(token_file), token, '\0');
  constexpr const char* kSpace = " \t\r\n";
  token.erase(token.find_last_not_of(kSpace) + 1).erase(0, token.find_first_not_of(kSpace));
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    return fail(ErrorCode::kInvalid, "the token in HF_TOKEN or {} is not one word of ASCII",
                token_file.string());
  }
  return token;
}

}  // namespace

Result<HubSettings> HubSettings::from_environment() {
  HubSettings settings;
  const fs::path caches = path_variable("XDG_CACHE_HOME", home_folder() / ".cache");
  const fs::path home = path_variable("HF_HOME", caches / "huggingface");
  settings.cache =
      path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub"));
  KV_ASSIGN(settings.token, read_token(path_variable("HF_TOKEN_PATH", home / "token")));

  settings.endpoint = variable("HF_ENDPOINT", settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    return fail(ErrorCode::kInvalid, "HF_ENDPOINT must start with https:// or http://");
  }

  settings.authorities = variable("SSL_CERT_FILE");

  const std::string offline = variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE"));
  for (const char* yes : {"1", "on", "yes", "true"}) {
    if (strcasecmp(offline.c_str(), yes) == 0) settings.offline = true;
  }
  KV_ASSIGN(settings.metadata_timeout,
            timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout));
  KV_ASSIGN(settings.stall_timeout,
            timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout));
  return settings;
}

}  // namespace kvkeep
