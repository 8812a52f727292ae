#include "app/serving/inquiry.h"

#include <algorithm>
#include <random>

#include "runtime/json_value.h"

namespace kvkeep {
namespace {

// They are looked for after every token, on the thread that all requests wait for.
constexpr size_t kMaxStopTexts = 16;
constexpr size_t kMaxStopBytes = 256;

}  // namespace

Result<Role> parse_role(std::string_view name) {
  if (name == "system" || name == "developer") return Role::kSystem;
  if (name == "user") return Role::kUser;
  if (name == "assistant") return Role::kAssistant;
  return fail(ErrorCode::kInvalid, "the role {} is not system, user or assistant",
              json_quoted(name.substr(0, 40)));
}

uint64_t random_seed() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>()(random);
}

Status check_settings(const CompletionSettings& settings) {
  KV_TRY(Sampler::make(settings.sampling));
  const auto fits = [](const std::string& text) {
    return !text.empty() && text.size() <= kMaxStopBytes;
  };
  if (settings.stop_texts.size() <= kMaxStopTexts &&
      std::ranges::all_of(settings.stop_texts, fits)) {
    return {};
  }
  return fail(ErrorCode::kInvalid, "\"stop\" takes up to {} strings, of 1 to {} bytes each",
              kMaxStopTexts, kMaxStopBytes);
}

}  // namespace kvkeep
