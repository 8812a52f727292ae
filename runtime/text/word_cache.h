#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "runtime/text/word_hash.h"

namespace kvkeep {

// The ids of recent words. Most words recur, within a text and from one text to the next, and
// merging a word costs several times as much as finding it here. For one thread.
class WordCache {
 public:
  WordCache() { KV_CHECK(entries_ != nullptr); }

  // Appends the ids of `word` to `ids`, by calling `encode` unless they are remembered. `owner`
  // tells one tokenizer from every other.
  void append(uint32_t owner, std::string_view word, std::vector<int32_t>& ids,
              const auto& encode) {
    Entry& entry = entries_.get()[word_hash(word) % kEntries];
    if (entry.owner == owner && std::string_view(entry.word.data(), entry.length) == word) {
      for (int i = 0; i < entry.count; ++i) ids.push_back(entry.ids[i]);
      return;
    }
    const size_t first = ids.size();
    encode();
    const std::span made = std::span(ids).subspan(first);
    if (word.size() > entry.word.size() || made.size() > entry.ids.size()) return;
    entry = {owner, static_cast<uint8_t>(word.size()), static_cast<uint8_t>(made.size())};
    std::ranges::copy(word, entry.word.begin());
    std::ranges::copy(made, entry.ids.begin());
  }

 private:
  static constexpr size_t kEntries = 1 << 15;

  struct Entry {
    uint32_t owner;
    uint8_t length;
    uint8_t count;
    std::array<char, 34> word;
    std::array<int32_t, 6> ids;
  };

  // calloc() touches no page, so a short text pays for few.
  std::unique_ptr<Entry, decltype(&std::free)> entries_{
      static_cast<Entry*>(std::calloc(kEntries, sizeof(Entry))), std::free};
};

}  // namespace kvkeep
