// Named contexts: a cache and all that is known about it, as one record of a store. The bytes are
// in docs/context-format.md.
//
// Everything that reads fails with kNotFound for an unknown name, kUnsupported for a newer format
// and kDamaged for anything else that is wrong with the record, in a message that has the name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/progress.h"
#include "base/result.h"
#include "kvstore/store.h"
#include "runtime/kv_cache.h"
#include "runtime/model.h"

namespace kvkeep {

// What is known of a context without reading a block.
struct ContextSummary {
  std::string name;
  std::string policy;
  std::string model;        // How to find it again: name@commit on the hub, or an absolute path.
  Digest fingerprint{};     // Of the model and its tokenizer.
  std::string certificate;  // The id, in hex, of the one that chose the policy. May be empty.
  double kl = 0;
  int64_t created = 0;  // Seconds since 1970.

  // save_context() works these out itself.
  int tokens = 0;
  int files = 0;
  size_t bytes = 0;  // The cache's true size.
  size_t full_bytes = 0;
  size_t basis_bytes = 0;  // Beside `bytes`: the contexts of one calibration share one copy.

  int chunks = 0;      // Not 0 if it is beyond the window: see chunked.h.
  std::string recipe;  // Names all that it was made of, so that the same work isn't done twice.
};

// What the cache was made of.
struct ContextSource {
  std::vector<int32_t> ids;  // One for each position, so that the full cache can be rebuilt.
  std::vector<std::string> files;
  std::string origin;  // Any bytes, by which the caller can tell that the files have changed.
};

// Stores a context, replacing any of that name in one step, and gives its summary as stored. After
// an error, such as being cancelled, the earlier one is whole. Reports bytes as the stage "store".
Result<ContextSummary> save_context(Store& store, ContextSummary summary,
                                    const ContextSource& source, const KvCache& cache,
                                    const Progress& progress = no_progress);

Result<ContextSummary> find_context(Store& store, std::string_view name);

// A context that can't be read is listed too, so that it hides no other and can be removed.
struct ListedContext {
  std::string name;
  Result<ContextSummary> summary;
};

// Sorted by name.
Result<std::vector<ListedContext>> list_contexts(Store& store);

struct ContextDescription {
  ContextSummary summary;
  ContextSource source;
};

// Reads all but the cache. A context in chunks gives no ids.
Result<ContextDescription> describe_context(Store& store, std::string_view name);

struct LoadedContext {
  ContextSummary summary;
  KvCache cache;
};

// Reads every block, to see that all are sound.
Status verify_context(Store& store, std::string_view name);

// Reads the cache as it was stored, in one batch, into the memory that attention reads on a CPU.
// Fails with kInvalid if `fingerprint`, which is the model's, is not the context's, or if
// the context is in chunks.
Result<LoadedContext> load_context(Store& store, std::string_view name, const Model& model,
                                   const Digest& fingerprint);

// Works on a damaged or newer context too.
Status remove_context(Store& store, std::string_view name);

}  // namespace kvkeep
