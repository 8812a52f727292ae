// Where KVKeep keeps things, by the XDG base directory specification.
#pragma once

#include <filesystem>

#include "base/result.h"

namespace kvkeep {

// `chosen`, or $XDG_DATA_HOME/kvkeep if that is empty.
Result<std::filesystem::path> store_folder(const std::filesystem::path& chosen);

// Where the hashes of weights are remembered: under $XDG_CACHE_HOME/kvkeep.
Result<std::filesystem::path> fingerprint_folder();

// Where models' calibrations are kept: there too.
Result<std::filesystem::path> calibration_folder();

}  // namespace kvkeep
