#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/result.h"
#include "kernels/device.h"
#include "runtime/config.h"
#include "runtime/model.h"
#include "runtime/segment.h"

namespace kvkeep {

// The keys and values of one sequence. Each layer's KV head is a list of closed segments, which
// never change and which caches share, and then an open exact segment that takes new tokens. Heads
// differ in their closed entries; a layer's open segments are equally long.
//
// A segment's basis is its head's row of a table that has one for every head, layer after layer.
class KvCache {
 public:
  // Empty, at position 0. The model's device outlives the cache.
  explicit KvCache(const Model& model);

  KvCache(KvCache&&) = default;
  KvCache& operator=(KvCache&&) = default;

  // A cache that starts with this one's entries, without copying them. Each goes its own way.
  KvCache share() const;

  // Adds the entries of `other`, without copying them, as if its tokens had come at position().
  void append(const KvCache& other);

  Device& device() const { return *device_; }
  int layers() const { return static_cast<int>(layers_.size()); }
  const HeadShape& shape() const { return shape_; }

  // Where the next token goes: the number of tokens read, however few entries stand for them.
  int position() const { return position_; }
  void advance(int tokens) { position_ += tokens; }

  // The entries' true size, with scales, biases and tile padding, but not the room to grow.
  size_t bytes() const;

  // A head's segments in order, ending with a snapshot of the open one if that has entries.
  std::vector<Segment> segments(int layer, int head) const;

  // Closes the open segments of a layer.
  void close(int layer);

  // Replaces the closed segments of a head.
  void replace(int layer, int head, std::span<const Segment> segments);

  // Makes room for `tokens` more in every layer. Room grows by at least a half when it must.
  Status reserve(int tokens);

  int open_entries(int layer) const { return layers_[layer].open_entries; }

  // To restore entries that were computed earlier: write them into the reserved room of every
  // head's open segment, then count them in with extend().
  const SegmentView& open_view(int layer, int head) const {
    return layers_[layer].heads[head].views.back();
  }
  void extend(int tokens) {
    for (Layer& layer : layers_) layer.open_entries += tokens;
    advance(tokens);
  }

  // Puts closed segments in the place of a layer's first open entries; the rest stay open. Each
  // head in turn has as many segments, and as many entries. On failure nothing has changed.
  Status seal(int layer, std::span<const Segment> sealed);

 private:
  friend class Forward;

  struct Head {
    std::vector<SegmentView> views;  // The closed segments, and then the open one, even if empty.
    std::vector<Buffer> memory;      // Of each view.

    void add_closed(const Segment& segment);
  };
  struct Layer {
    std::vector<Head> heads;
    int open_entries = 0;
  };

  KvCache(const KvCache&) = default;

  Status reserve(int layer, int tokens);
  Result<std::vector<Segment>> repack_open(int layer, Piece piece) const;
  void set_open(int layer, std::span<const Segment> open);
  // A head's views as a pass needs them, with `open_entries` in the last.
  std::span<const SegmentView> views(int layer, int head, int open_entries);

  Device* device_;
  HeadShape shape_;
  std::vector<Layer> layers_;
  int position_ = 0;
};

// The size of the 16-bit cache of `tokens` tokens, against which every ratio is given.
size_t full_cache_bytes(const ModelConfig& config, int tokens);

}  // namespace kvkeep
