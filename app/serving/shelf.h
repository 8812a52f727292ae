// The caches that a server holds in the device's memory: contexts, chunks and conversations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/kv_cache.h"

namespace kvkeep {

struct Shelved;
using ShelfHold = std::shared_ptr<const Shelved>;  // What is held stays on the shelf.

// A cache to go on from, and what keeps the memory that it shares.
struct Footing {
  const Model* model = nullptr;
  std::string key;  // Names its context's very bytes, or is empty if it has none.
  KvCache cache;
  std::vector<ShelfHold> holds;
};

struct Shelved {
  Footing footing;
  size_t bytes = 0;  // Without those that it shares with its holds.

  // Only for a conversation: its tokens after the context's, how many of them were its prompt, and
  // how many it shares with an earlier conversation.
  std::vector<int32_t> ids;
  size_t prompt_tokens = 0;
  size_t shared_tokens = 0;
};

// Drops what was used longest ago, and is not held. One thread at a time.
class Shelf {
 public:
  static constexpr size_t kMaxEntries = 1024;

  explicit Shelf(uint64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  uint64_t bytes() const { return bytes_; }

  // A context or a chunk, or null.
  ShelfHold find(const Model& model, const std::string& key);

  // Whether one more entry of this size now fits, after dropping all that it takes and that can go.
  bool make_room(size_t bytes);

  // Adds it whether it fits or not, since the caller needs it in memory either way.
  ShelfHold add(const Model& model, std::string key, KvCache cache);

  // Moves `footing`, which is at the end of its context, past as many of `ids` as a conversation on
  // the shelf began with, but never past the last. Gives how many.
  size_t resume(Footing& footing, std::span<const int32_t> ids);

  // Keeps a conversation, if there is room. `footing` was resumed past `shared_tokens` of `ids`,
  // and has since read the others.
  Status remember(Footing footing, std::span<const int32_t> ids, size_t prompt_tokens,
                  size_t shared_tokens);

  // Drops all of a model's entries, none of which is held from outside.
  void forget(const Model& model);

 private:
  using Entries = std::list<ShelfHold>;

  ShelfHold use(Entries::iterator entry);
  ShelfHold keep(Shelved entry);

  uint64_t limit_bytes_;
  uint64_t bytes_ = 0;
  Entries entries_;  // The one used last is last.
};

}  // namespace kvkeep
