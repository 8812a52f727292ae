#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernels/operations.h"

namespace kvkeep {

struct Tensor {
  std::string type;  // As safetensors spells it, such as "BF16".
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // Aligned to its element, if data_type() knows the type.
};

// Fails with kUnsupported unless it is BF16, F16 or F32.
Result<DataType> data_type(const Tensor& tensor);
std::string type_name(DataType type);

// Named tensors in host memory.
struct Checkpoint {
  std::map<std::string, Tensor> tensors;
  std::vector<std::shared_ptr<const std::byte>> memory;

  // Those of all its files, as MappedFile has them, and when the last was changed. Empty for
  // tensors that come from no file.
  std::string identity;
  std::chrono::system_clock::time_point changed;
};

// The files that a model.safetensors.index.json lists, all of which are beside it.
Result<std::set<std::string>> read_shard_names(const std::filesystem::path& index_path);

// Maps model.safetensors, or else the shards that model.safetensors.index.json lists. A file that
// is cut off, or whose header doesn't account for every byte exactly once, is kDamaged.
Result<Checkpoint> map_checkpoint(const std::filesystem::path& folder);
// The same for one file of any name.
Result<Checkpoint> map_safetensors(const std::filesystem::path& path);

}  // namespace kvkeep
