#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/result.h"
#include "runtime/config.h"

namespace kvkeep {

// Reads OSCAR's rotations from safetensors, and gives a basis for each head of each layer. The
// tensors `keys.N` and `values.N` are layer N's: F32, and [size][size] or [kv_heads][size][size].
// Fails, naming the file and the tensor, if one is missing, of another shape or not a rotation.
Result<std::vector<std::vector<uint32_t>>> read_oscar_bases(const std::filesystem::path& path,
                                                            const ModelConfig& config);

}  // namespace kvkeep
