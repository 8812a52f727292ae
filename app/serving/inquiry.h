// A request to a server and its answer, whatever the wire.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "app/completion.h"
#include "app/enforcement.h"

namespace kvkeep {

struct Inquiry {
  std::string model;  // The name of a context, or one of ServingSettings::models.
  std::vector<Message> turns;
  bool raw = false;  // Without a context, the one turn is continued with no chat template.
  CompletionSettings settings{.max_tokens = 0};  // 0: the certified limit, or the usual one.
};

// Fails with kInvalid unless it is "system", "developer", "user" or "assistant".
Result<Role> parse_role(std::string_view name);

uint64_t random_seed();

// Fails with kInvalid for settings that are out of range.
Status check_settings(const CompletionSettings& settings);

struct ServedAnswer {
  Completion completion;
  int prompt_tokens = 0;  // With the context's.
  int cached_tokens = 0;  // Those of them that were not computed: the context and earlier turns.
  Ruling ruling;
  std::vector<std::string> files;  // Of the chunks that were read, the best first.

  bool cut_short() const {
    return completion.reason == StopReason::kMaxTokens || completion.reason == StopReason::kWindow;
  }
};

}  // namespace kvkeep
