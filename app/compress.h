// From files and folders to a named context.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "app/enforcement.h"
#include "app/engine.h"
#include "app/model_files.h"
#include "app/sources/sources.h"
#include "base/progress.h"
#include "compress/context.h"
#include "compress/goal.h"
#include "kvstore/store.h"

namespace kvkeep {

// A context must leave this much of the model's window for a question and its answer.
inline constexpr int kQuestionRoomTokens = 64;

struct CompressRequest {
  std::vector<std::filesystem::path> paths;
  std::string name;
  std::string model{kDefaultModel};
  std::string revision;  // As in ModelRequest.
  SourceFilter filter;
  Goal goal;
  DeviceChoice device;
  Enforcement enforcement;      // A certificate takes the place of the goal.
  std::optional<Sources> sent;  // A remote caller's text, in place of `paths`.
};

struct CompressReport {
  ContextSummary context;
  std::vector<std::string> files;
  std::vector<SkippedFile> skipped;
  std::string fallback_reason;                // Why a certificate gave the full cache.
  bool unchanged = false;                     // The stored context was this one already.
  int chunks_made = 0;                        // The others were there.
  std::map<std::string, int> chunk_policies;  // How many chunks each policy has.
  uint64_t peak_memory_bytes = 0;             // Predicted, for the CPU.
};

// Fails unless `ls` can print the name and its reader can type it.
Status check_context_name(const std::string& name);

// What compress() would make, but for `kl`. Needs no weights, and refuses all that can be known to
// fail without them.
Result<CompressReport> plan_compression(const CompressRequest& request, const Progress& progress);

// Replaces any context of that name, in one step at the very end. Sources beyond the model's window
// are compressed in chunks, of which only the new ones are computed.
Result<CompressReport> compress(Store& store, const CompressRequest& request,
                                const Progress& progress);

}  // namespace kvkeep
