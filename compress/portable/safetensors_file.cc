#include "compress/portable/safetensors_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "kernels/float16.h"
#include "runtime/json_value.h"

namespace kvkeep::portable {
namespace {

constexpr std::string_view kHeaderStart = R"({"__metadata__": {"sha256": ")";
constexpr std::string_view kDescriptionKey = R"(", "kvkeep": )";
constexpr size_t kHashAt = sizeof(uint64_t) + kHeaderStart.size();
constexpr size_t kHashDigits = 2 * sizeof(Digest);
constexpr int kAlignment = 64;

// With its length in front, and room for the hash.
std::string header(const StockCache& cache, const Description& description, size_t tensor_bytes) {
  const HeadShape& shape = cache.config().heads;
  std::string text = fmt::format("{:{}}{}{:{}}{}{}}}", "", sizeof(uint64_t), kHeaderStart, "",
                                 kHashDigits, kDescriptionKey, json_quoted(description.json));
  for (int tensor = 0; tensor < 2 * cache.config().layers; ++tensor) {
    text += fmt::format(
        R"(, "layers.{}.{}": {{"dtype": "BF16", "shape": [{}, {}, {}], "data_offsets": [{}, {}]}})",
        tensor / 2, tensor % 2 == 0 ? "keys" : "values", shape.kv_heads, cache.entries(),
        shape.head_size, tensor * tensor_bytes, (tensor + 1) * tensor_bytes);
  }
  text += '}';
  text.resize(round_up(text.size(), kAlignment), ' ');
  const uint64_t length = text.size() - sizeof length;
  std::memcpy(text.data(), &length, sizeof length);
  return text;
}

}  // namespace

Result<std::string> encode_safetensors(const StockCache& cache, const Description& description) {
  const ModelConfig& config = cache.config();
  const size_t head_numbers = static_cast<size_t>(cache.entries()) * config.heads.head_size;
  const size_t numbers = head_numbers * config.heads.kv_heads;
  std::string file = header(cache, description, 2 * numbers);
  const size_t start = file.size();
  file.reserve(start + 4 * numbers * config.layers);

  std::vector<uint16_t> tensors(2 * numbers);
  for (int layer = 0; layer < config.layers; ++layer) {
    for (int head = 0; head < config.heads.kv_heads; ++head) {
      KV_ASSIGN(const Entries entries, cache.head(layer, head));
      std::ranges::transform(entries.keys, &tensors[head * head_numbers], to_bf16);
      std::ranges::transform(entries.values, &tensors[numbers + head * head_numbers], to_bf16);
    }
    file.append(reinterpret_cast<const char*>(tensors.data()), 2 * tensors.size());
  }
  const Digest hash =
      Sha256().add(std::string_view(file).substr(start)).add(description.json).finish();
  file.replace(kHashAt, kHashDigits, to_hex(hash));
  return file;
}

bool is_exported_safetensors(std::string_view bytes) {
  return bytes.size() > kHashAt + kHashDigits &&
         bytes.substr(kHashAt + kHashDigits).starts_with(kDescriptionKey);
}

}  // namespace kvkeep::portable
