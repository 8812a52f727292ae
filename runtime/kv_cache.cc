#include "runtime/kv_cache.h"

#include <algorithm>
#include <utility>

namespace kvkeep {

void KvCache::Head::add_closed(const Segment& segment) {
  if (segment.view.entries == 0) return;
  views.insert(views.end() - 1, segment.view);
  memory.insert(memory.end() - 1, segment.memory);
}

KvCache::KvCache(const Model& model) : device_(model.device), shape_(model.config.heads) {
  const Head empty{{SegmentView{.format = exact_format(shape_)}}, {nullptr}};
  layers_.assign(model.config.layers, Layer{std::vector(shape_.kv_heads, empty)});
}

// An entry is written once, so the other cache can read its own while this one adds more.
KvCache KvCache::share() const {
  KvCache other(*this);
  for (int layer = 0; layer < layers(); ++layer) other.close(layer);
  return other;
}

void KvCache::append(const KvCache& other) {
  KV_CHECK(other.device_ == device_ && other.layers() == layers() &&
           other.shape_.kv_heads == shape_.kv_heads && other.shape_.head_size == shape_.head_size);
  for (int layer = 0; layer < layers(); ++layer) {
    close(layer);
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (Segment& segment : other.segments(layer, head)) {
        segment.view.position_offset += position_;
        layers_[layer].heads[head].add_closed(segment);
      }
    }
  }
  position_ += other.position_;
}

size_t KvCache::bytes() const {
  size_t bytes = 0;
  for (int layer = 0; layer < layers(); ++layer) {
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (const Segment& segment : segments(layer, head)) {
        bytes += true_bytes(segment.view.format, segment.view.entries);
      }
    }
  }
  return bytes;
}

std::vector<Segment> KvCache::segments(int layer, int head) const {
  const Head& parts = layers_[layer].heads[head];
  std::vector<Segment> segments;
  for (size_t i = 0; i < parts.views.size(); ++i) {
    segments.push_back({parts.memory[i], parts.views[i]});
  }
  segments.back().view.entries = open_entries(layer);
  if (open_entries(layer) == 0) segments.pop_back();
  return segments;
}

void KvCache::close(int layer) {
  for (Head& head : layers_[layer].heads) {
    Segment open{std::exchange(head.memory.back(), nullptr),
                 std::exchange(head.views.back(), {.format = exact_format(shape_)})};
    open.view.entries = open_entries(layer);
    head.add_closed(open);
  }
  layers_[layer].open_entries = 0;
}

void KvCache::replace(int layer, int head, std::span<const Segment> segments) {
  Head& parts = layers_[layer].heads[head];
  parts.views.erase(parts.views.begin(), parts.views.end() - 1);
  parts.memory.erase(parts.memory.begin(), parts.memory.end() - 1);
  for (const Segment& segment : segments) parts.add_closed(segment);
}

Status KvCache::reserve(int tokens) {
  for (int layer = 0; layer < layers(); ++layer) KV_TRY(reserve(layer, tokens));
  return {};
}

Status KvCache::reserve(int layer, int tokens) {
  const int entries = open_entries(layer);
  const int slots = layers_[layer].heads.front().views.back().slots;
  if (entries + tokens <= slots) return {};
  const int wanted =
      std::max({entries + tokens, round_up(slots + slots / 2, kTileSlots), kTileSlots});
  KV_ASSIGN(const std::vector<Segment> open, repack_open(layer, {.entries = entries,
                                                                 .format = exact_format(shape_),
                                                                 .spare_slots = wanted - entries}));
  set_open(layer, open);
  return {};
}

Status KvCache::seal(int layer, std::span<const Segment> sealed) {
  const size_t per_head = sealed.size() / shape_.kv_heads;
  int entries = 0;
  for (const Segment& segment : sealed.first(per_head)) entries += segment.view.entries;
  const int rest = open_entries(layer) - entries;
  KV_CHECK(entries > 0 && rest >= 0);
  // The rest moves to new memory, since other caches may share the old.
  KV_ASSIGN(const std::vector<Segment> open,
            repack_open(layer, {.first_entry = entries,
                                .entries = rest,
                                .format = exact_format(shape_),
                                .spare_slots = round_up(rest, kTileSlots) + kTileSlots - rest}));
  for (size_t i = 0; i < sealed.size(); ++i) {
    layers_[layer].heads[i / per_head].add_closed(sealed[i]);
  }
  set_open(layer, open);
  return {};
}

// The same piece of each head's open segment.
Result<std::vector<Segment>> KvCache::repack_open(int layer, Piece piece) const {
  std::vector<Piece> pieces;
  for (const Head& head : layers_[layer].heads) {
    piece.source = head.views.back();
    piece.source.entries = open_entries(layer);
    pieces.push_back(piece);
  }
  return repack_pieces(*device_, pieces);
}

void KvCache::set_open(int layer, std::span<const Segment> open) {
  for (int head = 0; head < shape_.kv_heads; ++head) {
    layers_[layer].heads[head].views.back() = open[head].view;
    layers_[layer].heads[head].memory.back() = open[head].memory;
  }
  layers_[layer].open_entries = open.front().view.entries;
}

std::span<const SegmentView> KvCache::views(int layer, int head, int open_entries) {
  std::vector<SegmentView>& views = layers_[layer].heads[head].views;
  views.back().entries = open_entries;
  return views;
}

size_t full_cache_bytes(const ModelConfig& config, int tokens) {
  return true_bytes(exact_format(config.heads), tokens) * config.layers * config.heads.kv_heads;
}

}  // namespace kvkeep
