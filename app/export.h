// Writing a stored context for another engine. See docs/portable.md.
#pragma once

#include <filesystem>
#include <string>

#include "app/enforcement.h"
#include "base/progress.h"
#include "compress/context.h"

namespace kvkeep {

enum class EngineFormat { kSafetensors, kLlamaCpp };

struct EngineExport {
  std::string name;
  std::string model;  // Where the context's model is now. Empty: where it was.
  std::filesystem::path file;
  EngineFormat format = EngineFormat::kSafetensors;
  std::filesystem::path like;  // A slot that the server saved. Empty: it has its default settings.
  Enforcement enforcement;     // For a context that was compressed under a certificate.
};

struct Exported {
  ContextSummary context;
  std::string fallback_reason;  // Why the context's certificate gave the full cache.
};

// The file appears in one step, for its owner alone. It replaces an earlier export in that format,
// but no other file. Fails with kInvalid, saying how to compress it, if no stock engine could hold
// the context.
Result<Exported> export_for_engine(Store& store, const EngineExport& request,
                                   const Progress& progress);

}  // namespace kvkeep
