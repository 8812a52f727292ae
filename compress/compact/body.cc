#include "compress/compact/body.h"

#include <algorithm>
#include <utility>

namespace kvkeep::compact {
namespace {

constexpr int kLongestBlock = 2048;
constexpr int kShortestBlock = 384;
constexpr int kMostBlockChannels = 5 << 18;  // Entries times query channels.

}  // namespace

int max_block_entries(const HeadShape& shape) {
  const int entries = kMostBlockChannels / (shape.query_heads * shape.head_size);
  return std::clamp(entries / kTileSlots * kTileSlots, kShortestBlock, kLongestBlock);
}

Result<Body::Head> Body::cut(Device& device, std::vector<Segment> segments, int entries) {
  const SegmentView last = segments.empty() ? SegmentView() : segments.back().view;
  if (last.entries < entries || !last.format.exact() || last.format.biased ||
      last.position_offset != 0) {
    return fail(ErrorCode::kInvalid,
                "only a 16-bit cache, prefilled in one piece, can be compacted");
  }
  if (const int before = last.entries - entries; before > 0) {
    // One at a time, so that the prefix doesn't hold on to the body's memory.
    segments.pop_back();
    for (const Piece& piece :
         {Piece{last, 0, before, last.format}, Piece{last, before, entries, last.format}}) {
      KV_ASSIGN(const std::vector<Segment> copy, repack_pieces(device, {&piece, 1}));
      segments.push_back(copy.front());
    }
  }
  Segment body = std::move(segments.back());
  segments.pop_back();
  return Head{std::move(segments), std::move(body)};
}

Result<Body> Body::take(KvCache& cache, int exact_tokens) {
  Body body;
  body.max_block_entries_ = max_block_entries(cache.shape());
  body.exact_tokens_ = exact_tokens;
  body.entries_ = cache.position() - exact_tokens;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    cache.close(layer);
    std::vector<Head>& heads = body.layers_.emplace_back();
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      KV_ASSIGN(heads.emplace_back(),
                cut(cache.device(), cache.segments(layer, head), body.entries_));
      std::vector<Segment> segments = heads.back().prefix;
      segments.push_back(heads.back().body);
      cache.replace(layer, head, segments);
    }
  }
  return body;
}

std::vector<Block> Body::blocks() const {
  const int length =
      round_up(ceil_div(entries_, ceil_div(entries_, max_block_entries_)), kTileSlots);
  std::vector<Block> blocks;
  for (int first = 0; first < entries_; first += length) {
    blocks.push_back({first, std::min(length, entries_ - first)});
  }
  return blocks;
}

Segment Body::slice(int layer, int head, Block block) const {
  Segment segment = layers_[layer][head].body;
  segment.view.entries = block.entries;
  if (block.entries > 0) {
    segment.view.data = segment.view.tile_data(block.first / kTileSlots);
    segment.view.slots -= block.first;
  }
  return segment;
}

std::vector<SegmentView> Body::slices(int layer, Block block) const {
  std::vector<SegmentView> views;
  views.reserve(layers_[layer].size());
  for (int head = 0; head < std::ssize(layers_[layer]); ++head) {
    views.push_back(slice(layer, head, block).view);
  }
  return views;
}

KvCache Body::cache(const Model& model, int entries) const {
  KvCache cache(model);
  cache.advance(exact_tokens_ + entries);
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      std::vector<Segment> segments = prefix(layer, head);
      segments.push_back(slice(layer, head, {0, entries}));
      cache.replace(layer, head, segments);
    }
  }
  return cache;
}

}  // namespace kvkeep::compact
