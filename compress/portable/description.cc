#include "compress/portable/description.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/float16.h"
#include "runtime/checkpoint.h"
#include "runtime/json_value.h"

namespace kvkeep::portable {
namespace {

constexpr int kVersion = 1;
constexpr size_t kWeightSamples = 16;
constexpr int kPlaceholderPeriod = 16;  // An engine's smallest block.

template <class T>
T element(std::span<const std::byte> bytes, size_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

// Control tokens are at either end of a vocabulary, so these come from its middle half.
Result<std::vector<int32_t>> placeholders(const StockCache& cache, const Provenance& provenance) {
  Sha256 hash;
  hash.add(std::as_bytes(std::span(provenance.weights)));
  for (int layer = 0; layer < cache.config().layers; ++layer) {
    for (int head = 0; head < cache.config().heads.kv_heads; ++head) {
      KV_ASSIGN(const Entries entries, cache.head(layer, head));
      hash.add(std::as_bytes(std::span(entries.keys)));
      hash.add(std::as_bytes(std::span(entries.values)));
    }
  }
  const Digest digest = hash.finish();
  const int32_t quarter = provenance.tokenizer.size() / 4;
  std::vector<int32_t> ids(cache.entries(), provenance.chat.end_of_turn());
  for (int entry = 0; entry < cache.entries(); ++entry) {
    if (const int place = entry % kPlaceholderPeriod; place != 0) {
      ids[entry] =
          quarter + element<uint16_t>(std::as_bytes(std::span(digest)), place) % (2 * quarter);
    }
  }
  return ids;
}

// As doubles, so that a reader gets the very numbers. JSON has none that aren't finite.
std::string weight_samples(const Checkpoint& checkpoint) {
  std::vector<std::string> fields;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const Result<DataType> type = data_type(tensor);
    if (!type.ok()) continue;
    std::vector<double> samples(
        std::min(kWeightSamples, tensor.bytes.size() / element_bytes(*type)));
    for (size_t i = 0; i < samples.size(); ++i) {
      samples[i] = *type == DataType::kF32   ? element<float>(tensor.bytes, i)
                   : *type == DataType::kF16 ? from_fp16(element<uint16_t>(tensor.bytes, i))
                                             : from_bf16(element<uint16_t>(tensor.bytes, i));
    }
    if (std::ranges::all_of(samples, [](double sample) { return std::isfinite(sample); })) {
      fields.push_back(fmt::format("{}: [{}]", json_quoted(name), fmt::join(samples, ",")));
    }
  }
  return fmt::format("{{{}}}", fmt::join(fields, ", "));
}

template <class List>
std::string list(const List& numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ","));
}

}  // namespace

Result<Description> describe(const StockCache& cache, const Provenance& provenance) {
  Description description{provenance.context.source.ids};
  if (cache.is_compacted()) {
    KV_ASSIGN(description.ids, placeholders(cache, provenance));
  }
  KV_ASSIGN(const std::vector<int32_t> question, provenance.chat.encode_question("a"));
  KV_ASSIGN(const std::vector<int32_t> spaced, provenance.chat.encode_question("a "));
  const std::span after(std::ranges::find(question, provenance.chat.end_of_turn()), question.end());

  std::string& json = description.json = fmt::format(R"({{"version": {})", kVersion);
  const auto add = [&](std::string_view name, const auto& value) {
    json += fmt::format(R"(, "{}": {})", name, value);
  };
  const ContextSummary& context = provenance.context.summary;
  const ModelConfig& config = cache.config();
  add("name", json_quoted(context.name));
  add("policy", json_quoted(context.policy));
  add("tokens", context.tokens);
  add("model", json_quoted(context.model));
  add("family", json_quoted(config.family));
  add("layers", config.layers);
  add("kv_heads", config.heads.kv_heads);
  add("head_size", config.heads.head_size);
  add("weights", json_quoted(to_hex(provenance.weights)));
  add("weight_samples", weight_samples(provenance.checkpoint));
  add("rope_frequencies", list(config.rope.frequencies));
  add("rope_gain", config.rope.gain);
  add("ids", list(description.ids));
  add("placeholders", cache.is_compacted());
  add("before_question", json_quoted(" "));
  add("trims_question", question == spaced);
  add("after_question", list(after));
  add("stop_ids", list(provenance.stop_ids));
  json += '}';
  return description;
}

}  // namespace kvkeep::portable
