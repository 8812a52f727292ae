// Contexts beyond a model's window. Each chunk is stored as a small context of its own, and a
// catalog lists them. Errors are as in context.h.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compress/context.h"

namespace kvkeep {

struct Chunk {
  Record record;  // Named by its key, in hex.
  ContextSummary summary;
  std::vector<std::string> files;
};

struct Catalog {
  ContextSummary summary;
  ContextSource source;  // Without ids, which the chunks have.
  Record search;         // Its blocks are the index that ranks the chunks.
  // The first is the chat template's opening, after which each of the others was prefilled.
  std::vector<Chunk> chunks;

  // How many chunks of text each policy made.
  std::map<std::string, int> policies() const;
};

// Fails with kInvalid if the context is not in chunks.
Result<Catalog> read_catalog(Store& store, const Record& record);
std::string encode_catalog(const Catalog& catalog);

// The part of `cache` after its first `tokens` tokens, which must be in segments of their own. It
// starts at position 0, so that KvCache::append() can place it anywhere.
KvCache without_opening(const Model& model, const KvCache& cache, int tokens);

struct ChunkOrder {
  Key key;  // Covers all that decides the chunk's bytes.
  std::vector<std::string> files;
  int tokens = 0;
  // Computes the chunk, and gives it to write_context().
  std::function<Status(RecordWriter&)> make;
};

struct SavedChunks {
  Catalog catalog;
  int made = 0;  // The other chunks of text were there already.
};

// Replaces any context of the summary's name, in one step at the end. It makes only the chunks that
// neither that context nor an interrupted run has left, and holds one at a time. The summary's
// policy is replaced by the chunks' if they all have the same. Reports the stages "compress chunks"
// and "store".
Result<SavedChunks> save_chunks(Store& store, const ContextSummary& summary,
                                const ContextSource& source, std::string_view search_index,
                                std::span<const ChunkOrder> orders, const Progress& progress);

struct LoadedChunks {
  KvCache cache;
  std::vector<Chunk> chunks;  // As chosen.
};

// Gives places in Catalog::chunks, the best first, and never 0.
using ChunkChooser =
    std::function<Result<std::vector<size_t>>(const Catalog&, std::string_view search_index)>;

// Gives the cache of a chunk's record, for a caller that keeps some in memory.
using ChunkLoader = std::function<Result<KvCache>(const Record&)>;

// Reads the opening and the chosen chunks, and no others. The best comes last in the cache, next
// to the question.
Result<LoadedChunks> load_chunks(Store& store, std::string_view name, const Model& model,
                                 const Digest& fingerprint, const ChunkChooser& choose,
                                 const ChunkLoader& load = {});

}  // namespace kvkeep
