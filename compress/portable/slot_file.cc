#include "compress/portable/slot_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/float16.h"

namespace kvkeep::portable {
namespace {

constexpr uint32_t kMagic = 0x67677371;
constexpr uint32_t kSlotVersion = 2;
constexpr uint32_t kFp16Type = 1;
constexpr uint32_t kMaxStreams = 256;
constexpr std::string_view kOurEnd = "kvkeep-slot\n";

// Reads zeros past the end.
class Words {
 public:
  explicit Words(std::string_view bytes) : rest_(bytes) {}

  bool ended() const { return rest_.empty(); }
  void skip(uint64_t words) { rest_.remove_prefix(std::min<uint64_t>(4 * words, rest_.size())); }
  uint32_t next() {
    uint32_t word = 0;
    rest_.copy(reinterpret_cast<char*>(&word), sizeof word);
    skip(1);
    return word;
  }

 private:
  std::string_view rest_;
};

template <class T>
void append(std::string& file, const std::vector<T>& numbers) {
  file.append(reinterpret_cast<const char*>(numbers.data()), sizeof(T) * numbers.size());
}

uint32_t row_numbers(const ModelConfig& config) {
  return config.heads.kv_heads * config.heads.head_size;
}

// Where a layer's number of an entry and a channel goes, with the heads' channels end to end.
struct Order {
  size_t entry_stride;
  size_t channel_stride;
  // llama.cpp's converter reorders a Llama's keys so that each pair of RoPE's is adjacent.
  bool interleaved;
};

Status append_layer(std::string& file, const StockCache& cache, int layer,
                    std::vector<float> Entries::*part, Order order) {
  const int size = cache.config().heads.head_size;
  std::vector<uint16_t> numbers(static_cast<size_t>(cache.entries()) * row_numbers(cache.config()));
  for (int head = 0; head < cache.config().heads.kv_heads; ++head) {
    KV_ASSIGN(const Entries entries, cache.head(layer, head));
    const float* from = (entries.*part).data();
    for (int entry = 0; entry < entries.count; ++entry) {
      for (int i = 0; i < size; ++i) {
        const uint16_t number = to_fp16(*from++);
        if (!std::isfinite(from_fp16(number))) {
          return fail(ErrorCode::kInvalid, "layer {} is beyond the range of llama.cpp's f16",
                      layer);
        }
        const int channel = order.interleaved ? 2 * i % size + 2 * i / size : i;
        numbers[entry * order.entry_stride + (head * size + channel) * order.channel_stride] =
            number;
      }
    }
  }
  append(file, numbers);
  return {};
}

Status check_type(uint32_t type) {
  if (type == kFp16Type) return {};
  return fail(ErrorCode::kUnsupported,
              "its cache has ggml type {}, and only f16 can be written; start the server without "
              "--cache-type-k and --cache-type-v",
              type);
}

}  // namespace

Result<SlotLayout> read_slot_layout(std::string_view saved, const ModelConfig& config) {
  const Error cut_off = fail(ErrorCode::kDamaged, "it is cut off or damaged");
  Words words(saved);
  if (words.next() != kMagic) return fail(ErrorCode::kInvalid, "it is not a llama.cpp slot file");
  if (words.ended()) return cut_off;
  if (const uint32_t version = words.next(); version != kSlotVersion) {
    return fail(ErrorCode::kUnsupported,
                "it has slot-file version {}, and this KVKeep writes {}, as llama.cpp b9222 does",
                version, kSlotVersion);
  }
  words.skip(words.next());
  SlotLayout layout{.streams = words.next()};
  if (words.ended() || layout.streams > kMaxStreams) return cut_off;
  uint64_t cells = 0;
  for (uint32_t stream = 0; stream < layout.streams && cells == 0; ++stream) cells = words.next();
  if (cells == 0) return fail(ErrorCode::kInvalid, "the slot is empty; save one after a request");

  words.skip(3 * cells);
  layout.transposed_values = words.next() != 0;
  const uint32_t layers = words.next();
  const uint32_t key_type = words.next();
  const uint32_t row_bytes = words.next();
  if (words.ended()) return cut_off;
  KV_TRY(check_type(key_type));
  if (static_cast<int>(layers) != config.layers || row_bytes != 2 * row_numbers(config)) {
    return fail(ErrorCode::kInvalid, "it is of another model than the context's");
  }
  words.skip(layers * (3 + cells * row_bytes / 4) - 2);
  const uint32_t value_type = words.next();
  if (words.ended()) return cut_off;
  KV_TRY(check_type(value_type));
  return layout;
}

Result<std::string> encode_slot(const StockCache& cache, const Description& description,
                                SlotLayout layout) {
  const ModelConfig& config = cache.config();
  const uint32_t cells = cache.entries();
  const uint32_t layers = config.layers;
  const uint32_t row = row_numbers(config);
  std::string file;
  file.reserve(full_cache_bytes(config, cache.entries() + 2) + 16 * (cells + layout.streams) +
               description.json.size());
  const auto append_words = [&](const std::vector<uint32_t>& words) { append(file, words); };
  append_words({kMagic, kSlotVersion, cells});
  append(file, description.ids);
  // Whichever stream has the cells, the server restores them to the slot that it is asked to.
  append_words({layout.streams, cells});
  for (uint32_t position = 0; position < cells; ++position) append_words({position, 1, 0});
  append_words({static_cast<uint32_t>(layout.transposed_values), layers});

  for (int layer = 0; layer < config.layers; ++layer) {
    append_words({kFp16Type, 2 * row, 0});
    KV_TRY(append_layer(file, cache, layer, &Entries::keys, {row, 1, config.family == "llama"}));
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    const bool transposed = layout.transposed_values;
    append_words({kFp16Type, transposed ? 2 : 2 * row, transposed ? row : 0});
    KV_TRY(append_layer(file, cache, layer, &Entries::values,
                        transposed ? Order{1, cells, false} : Order{row, 1, false}));
  }
  append_words(std::vector<uint32_t>(layout.streams - 1));

  // The server reads no further.
  file += description.json;
  append(file, std::vector<uint64_t>{description.json.size()});
  const Digest hash = Sha256().add(file).finish();
  file.append(hash.begin(), hash.end());
  file += kOurEnd;
  return file;
}

bool is_exported_slot(std::string_view bytes) { return bytes.ends_with(kOurEnd); }

}  // namespace kvkeep::portable
