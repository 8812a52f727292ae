#include "compress/quant/oscar_file.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "compress/quant/bases.h"
#include "runtime/checkpoint.h"

namespace kvkeep {
namespace {

constexpr float kTolerance = 0.01F;  // Lets a rotation have passed through bf16.

bool is_rotation(std::span<const float> matrix, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j <= i; ++j) {
      const std::span<const float> row = matrix.subspan(i * size, size);
      const float product = std::inner_product(row.begin(), row.end(), &matrix[j * size], 0.0F);
      if (!(std::abs(product - (i == j)) <= kTolerance)) return false;
    }
  }
  return true;
}

Result<std::span<const float>> rotation_of(const Checkpoint& file, const std::string& name,
                                           const HeadShape& shape, int head) {
  const auto found = file.tensors.find(name);
  if (found == file.tensors.end()) return fail(ErrorCode::kInvalid, "it has no tensor {}", name);
  const Tensor& tensor = found->second;
  const int64_t size = shape.head_size;
  const std::vector<int64_t> for_all = {size, size}, for_each = {shape.kv_heads, size, size};
  if (tensor.type != "F32" || (tensor.shape != for_all && tensor.shape != for_each)) {
    return fail(ErrorCode::kInvalid, "{} is {} {}, where the model needs F32 {} or {}", name,
                tensor.type, tensor.shape, for_all, for_each);
  }
  const auto* first = reinterpret_cast<const float*>(tensor.bytes.data());
  const std::span matrix(first + (tensor.shape == for_each ? head * size * size : 0), size * size);
  if (!is_rotation(matrix, size)) return fail(ErrorCode::kInvalid, "{} is not a rotation", name);
  return matrix;
}

Result<std::vector<std::vector<uint32_t>>> bases_of(const Checkpoint& file,
                                                    const ModelConfig& config) {
  if (file.tensors.contains(fmt::format("keys.{}", config.layers))) {
    return fail(ErrorCode::kInvalid, "it has more layers than the model's {}", config.layers);
  }
  std::vector<std::vector<uint32_t>> bases;
  for (int layer = 0; layer < config.layers; ++layer) {
    for (int head = 0; head < config.heads.kv_heads; ++head) {
      const auto rotation = [&](std::string_view plane) {
        return rotation_of(file, fmt::format("{}.{}", plane, layer), config.heads, head);
      };
      KV_ASSIGN(const std::span<const float> keys, rotation("keys"));
      KV_ASSIGN(const std::span<const float> values, rotation("values"));
      bases.push_back(basis_of_rotations(config.heads.head_size, keys, values));
    }
  }
  return bases;
}

}  // namespace

Result<std::vector<std::vector<uint32_t>>> read_oscar_bases(const std::filesystem::path& path,
                                                            const ModelConfig& config) {
  if (path.extension() == ".pt") {
    return fail(ErrorCode::kInvalid,
                "{} is a PyTorch file: turn it into safetensors with examples/oscar_rotations.py",
                path.string());
  }
  KV_ASSIGN(const Checkpoint file, map_safetensors(path));
  Result<std::vector<std::vector<uint32_t>>> bases = bases_of(file, config);
  return bases.ok() ? std::move(bases) : bases.error().within(path.string());
}

}  // namespace kvkeep
