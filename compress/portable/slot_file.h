// The file that llama-server restores a slot from. Its bytes are in docs/portable.md.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "compress/portable/description.h"

namespace kvkeep::portable {

// A server refuses a file unless these are its own. The defaults are the server's.
struct SlotLayout {
  uint32_t streams = 1;            // Its slots, unless they share one cache.
  bool transposed_values = false;  // As they are without flash attention.
};

// That of a slot that a server saved. Fails with kUnsupported, by name, for a version or a type of
// cache that we can't write, and with kInvalid if the slot is empty or of another model's shape.
Result<SlotLayout> read_slot_layout(std::string_view saved, const ModelConfig& config);

// Fails with kInvalid if a key or a value is beyond the range of the server's fp16.
Result<std::string> encode_slot(const StockCache& cache, const Description& description,
                                SlotLayout layout);

// Whether these are an export's bytes, and not, say, a slot that the server saved.
bool is_exported_slot(std::string_view bytes);

}  // namespace kvkeep::portable
