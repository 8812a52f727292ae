#include "app/folders.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

// The specification has an empty or relative value count as unset.
bool is_absolute(const char* value) { return value != nullptr && value[0] == '/'; }

Result<fs::path> own_folder(const char* variable, const char* under_home) {
  if (const char* base = std::getenv(variable); is_absolute(base)) return fs::path(base) / "kvkeep";
  const char* home = std::getenv("HOME");
  if (!is_absolute(home)) {
    const passwd* user = getpwuid(getuid());
    if (user == nullptr) return fail(ErrorCode::kInvalid, "neither {} nor HOME is set", variable);
    home = user->pw_dir;
  }
  return fs::path(home) / under_home / "kvkeep";
}

}  // namespace

Result<fs::path> store_folder(const fs::path& chosen) {
  if (!chosen.empty()) return chosen;
  return own_folder("XDG_DATA_HOME", ".local/share");
}

Result<fs::path> fingerprint_folder() {
  KV_ASSIGN(const fs::path cache, own_folder("XDG_CACHE_HOME", ".cache"));
  return cache / "fingerprints";
}

Result<fs::path> calibration_folder() {
  KV_ASSIGN(const fs::path cache, own_folder("XDG_CACHE_HOME", ".cache"));
  return cache / "calibrations";
}

}  // namespace kvkeep
