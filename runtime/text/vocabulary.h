#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"

namespace kvkeep {

constexpr int32_t kNoToken = -1;

// The bytes of every token, both ways, in flat arrays that take a few milliseconds to build.
class Vocabulary {
 public:
  static constexpr int kIdBits = 21;

  Vocabulary() = default;
  // Copies `tokens`, which are in the order of their ids. An empty one marks an unused id.
  explicit Vocabulary(std::span<const std::string_view> tokens);

  int32_t size() const { return static_cast<int32_t>(offsets_.size()) - 1; }

  std::string_view bytes_of(int32_t id) const {
    return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
  }

  // kNoToken if no token has these bytes, and the first if several have.
  int32_t find(std::string_view bytes) const;

  Digest digest() const;

 private:
  size_t slot_of(std::string_view bytes, uint64_t hash) const;

  std::string bytes_;
  std::vector<uint32_t> offsets_;
  // Open addressing. A slot holds id + 1 in its low kIdBits, below some bits of the hash.
  std::vector<uint32_t> slots_;
};

}  // namespace kvkeep
