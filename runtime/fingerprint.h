#pragma once

#include <filesystem>

#include "base/hash.h"
#include "runtime/checkpoint.h"

namespace kvkeep {

// The part of fingerprint() that covers the tensors, remembered in the same way. The Python
// package computes it too.
Digest weights_digest(const Checkpoint& checkpoint, const std::filesystem::path& memo_folder);

}  // namespace kvkeep
