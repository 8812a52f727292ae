// What an exported file says of its context and model. The fields are in docs/portable.md.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compress/context.h"
#include "compress/portable/stock_cache.h"
#include "runtime/text/chat_template.h"

namespace kvkeep::portable {

struct Description {
  std::vector<int32_t> ids;  // One for each entry.
  std::string json;
};

struct Provenance {
  const ContextDescription& context;
  const Checkpoint& checkpoint;
  Digest weights;
  const Tokenizer& tokenizer;
  const ChatTemplate& chat;
  std::span<const int32_t> stop_ids;
};

Result<Description> describe(const StockCache& cache, const Provenance& provenance);

}  // namespace kvkeep::portable
