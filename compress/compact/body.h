// A prefilled cache, cut into what stays exact and the body that is to be compacted.
#pragma once

#include <compare>
#include <vector>

#include "base/result.h"
#include "runtime/kv_cache.h"

namespace kvkeep::compact {

// Consecutive entries of the body. `first` is a multiple of kTileSlots.
struct Block {
  int first = 0;
  int entries = 0;

  int end() const { return first + entries; }
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison's literal 0.
  auto operator<=>(const Block&) const = default;
};

// Elimination is cubic in a block's length, and calibration's memory grows with that length times
// the model's width.
int max_block_entries(const HeadShape& shape);

// What takes the body's place, for each layer's heads in turn.
using Compacted = std::vector<std::vector<Segment>>;

class Body {
 public:
  // Fails with kInvalid unless the cache has a plain 16-bit entry for each of its tokens after the
  // first `exact_tokens`, of which there is at least one. The cache keeps its entries, cut in two.
  static Result<Body> take(KvCache& cache, int exact_tokens);

  int entries() const { return entries_; }

  // Of about equal length.
  std::vector<Block> blocks() const;

  // A head's segments before the body.
  const std::vector<Segment>& prefix(int layer, int head) const {
    return layers_[layer][head].prefix;
  }
  // Without a copy.
  Segment slice(int layer, int head, Block block) const;
  std::vector<SegmentView> slices(int layer, Block block) const;

  // The cache as it was after the body's first `entries` tokens.
  KvCache cache(const Model& model, int entries) const;

 private:
  struct Head {
    std::vector<Segment> prefix;
    Segment body;
  };

  static Result<Head> cut(Device& device, std::vector<Segment> segments, int entries);

  std::vector<std::vector<Head>> layers_;
  int exact_tokens_ = 0;
  int entries_ = 0;
  int max_block_entries_ = 0;
};

}  // namespace kvkeep::compact
