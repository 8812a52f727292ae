#include "runtime/text/vocabulary.h"

#include <bit>

#include "runtime/text/word_hash.h"

namespace kvkeep {
namespace {

constexpr uint32_t kIdMask = (1U << Vocabulary::kIdBits) - 1;

uint32_t tag_of(uint64_t hash) { return static_cast<uint32_t>(hash >> 32) & ~kIdMask; }

// kNoToken for an empty slot.
int32_t id_in(uint32_t slot) { return static_cast<int32_t>(slot & kIdMask) - 1; }

}  // namespace

Vocabulary::Vocabulary(std::span<const std::string_view> tokens)
    : slots_(std::bit_ceil(2 * tokens.size() + 1)) {
  offsets_.reserve(tokens.size() + 1);
  offsets_.push_back(0);
  for (const std::string_view token : tokens) {
    if (!token.empty()) {
      const uint64_t hash = word_hash(token);
      uint32_t& slot = slots_[slot_of(token, hash)];
      if (slot == 0) slot = tag_of(hash) | offsets_.size();
    }
    bytes_ += token;
    offsets_.push_back(bytes_.size());
  }
}

// The slot that holds `bytes`, or else the empty one where they belong.
size_t Vocabulary::slot_of(std::string_view bytes, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = hash & mask;
  for (; slots_[slot] != 0; slot = (slot + 1) & mask) {
    if ((slots_[slot] & ~kIdMask) == tag_of(hash) && bytes_of(id_in(slots_[slot])) == bytes) break;
  }
  return slot;
}

int32_t Vocabulary::find(std::string_view bytes) const {
  return id_in(slots_[slot_of(bytes, word_hash(bytes))]);
}

Digest Vocabulary::digest() const {
  static_assert(std::endian::native == std::endian::little);
  return Sha256()
      .field("offsets", std::as_bytes(std::span(offsets_)))
      .field("bytes", bytes_)
      .finish();
}

}  // namespace kvkeep
