// A context as one checksummed file. The bytes are in docs/context-format.md.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "compress/context.h"

namespace kvkeep {

// Fails with kInvalid if writing `file` would lose anything but an earlier export.
Status check_replaceable(const std::filesystem::path& file,
                         bool (*is_export)(std::string_view bytes));

// The file appears in one step, for its owner alone. It replaces an earlier export, but no other
// file.
Result<ContextSummary> export_context(Store& store, std::string_view name,
                                      const std::filesystem::path& file, const Progress& progress);

using NameChooser = std::function<Result<std::string>(const std::string& exported)>;

// Checks the whole file before it writes to the store. `choose_name` gets the exported name.
// Fails with kInvalid rather than replace a different context.
Result<ContextSummary> import_context(Store& store, const std::filesystem::path& file,
                                      const NameChooser& choose_name, const Progress& progress);

}  // namespace kvkeep
