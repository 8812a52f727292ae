// The file for transformers and vLLM. Its bytes are in docs/portable.md.
#pragma once

#include <string>
#include <string_view>

#include "compress/portable/description.h"

namespace kvkeep::portable {

Result<std::string> encode_safetensors(const StockCache& cache, const Description& description);

// Whether these are an export's bytes, and not, say, a model's weights.
bool is_exported_safetensors(std::string_view bytes);

}  // namespace kvkeep::portable
