#include "app/serving/shelf.h"

#include <algorithm>

namespace kvkeep {
namespace {

// Less than this is quick to compute again, which keeps a short question's rounding, and so its
// answer, from depending on what was asked before it.
constexpr size_t kLeastChanceMatch = 64;

bool is_conversation_on(const Shelved& entry, const Footing& footing) {
  return !entry.ids.empty() && entry.footing.model == footing.model &&
         entry.footing.key == footing.key;
}

// How many of `ids` are worth taking from a conversation.
size_t reusable_tokens(const Shelved& entry, std::span<const int32_t> ids) {
  const size_t common =
      std::ranges::mismatch(entry.ids, ids.first(ids.size() - 1)).in1 - entry.ids.begin();
  const bool follows_up = common >= entry.prompt_tokens;
  return common > entry.shared_tokens && (follows_up || common >= kLeastChanceMatch) ? common : 0;
}

// Shares all but the last `tokens` of the cache, which have an entry each.
KvCache without_last(const Model& model, const KvCache& cache, int tokens) {
  KvCache rest(model);
  rest.advance(cache.position() - tokens);
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      std::vector<Segment> segments = cache.segments(layer, head);
      int left = tokens;
      for (auto segment = segments.rbegin(); left > 0; ++segment) {
        const int dropped = std::min(left, segment->view.entries);
        segment->view.entries -= dropped;
        left -= dropped;
      }
      rest.replace(layer, head, segments);
    }
  }
  return rest;
}

// Closes the open segments, in new memory with no room to grow. Gives the size of the segments
// that hold the last `tokens`, with that of the cache's lists of segments.
Result<size_t> close_tightly(KvCache& cache, size_t tokens) {
  size_t bytes = 0;
  for (int layer = 0; layer < cache.layers(); ++layer) {
    cache.close(layer);
    std::vector<std::vector<Segment>> heads;
    std::vector<Piece> pieces;
    pieces.reserve(cache.shape().kv_heads);
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      pieces.push_back(whole(heads.emplace_back(cache.segments(layer, head)).back().view));
    }
    KV_ASSIGN(const std::vector<Segment> tight, repack_pieces(cache.device(), pieces));
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      heads[head].back() = tight[head];
      cache.replace(layer, head, heads[head]);
      bytes += heads[head].size() * sizeof(Segment);
      auto segment = heads[head].rbegin();
      for (size_t counted = 0; counted < tokens; counted += segment++->view.entries) {
        bytes += segment_stride(segment->view);
      }
    }
  }
  return bytes;
}

}  // namespace

ShelfHold Shelf::use(Entries::iterator entry) {
  entries_.splice(entries_.end(), entries_, entry);
  return *entry;
}

ShelfHold Shelf::keep(Shelved entry) {
  bytes_ += entry.bytes;
  return entries_.emplace_back(std::make_shared<Shelved>(std::move(entry)));
}

ShelfHold Shelf::find(const Model& model, const std::string& key) {
  const auto found = std::ranges::find_if(entries_, [&](const ShelfHold& entry) {
    return entry->ids.empty() && entry->footing.model == &model && entry->footing.key == key;
  });
  return found == entries_.end() ? nullptr : use(found);
}

bool Shelf::make_room(size_t bytes) {
  while (bytes_ + bytes > limit_bytes_ || entries_.size() >= kMaxEntries) {
    const auto idle = std::ranges::find(entries_, 1, &ShelfHold::use_count);
    if (idle == entries_.end()) return false;
    bytes_ -= (*idle)->bytes;
    entries_.erase(idle);
  }
  return true;
}

ShelfHold Shelf::add(const Model& model, std::string key, KvCache cache) {
  const size_t bytes = cache.bytes();
  make_room(bytes);
  return keep({{&model, std::move(key), std::move(cache)}, bytes});
}

size_t Shelf::resume(Footing& footing, std::span<const int32_t> ids) {
  auto best = entries_.end();
  size_t most = 0;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    const size_t tokens = is_conversation_on(**entry, footing) ? reusable_tokens(**entry, ids) : 0;
    if (tokens <= most) continue;
    best = entry;
    most = tokens;
  }
  if (most == 0) return 0;
  const Shelved& earlier = *footing.holds.emplace_back(use(best));
  footing.cache = without_last(*footing.model, earlier.footing.cache,
                               static_cast<int>(earlier.ids.size() - most));
  return most;
}

Status Shelf::remember(Footing footing, std::span<const int32_t> ids, size_t prompt_tokens,
                       size_t shared_tokens) {
  const auto same = std::ranges::find_if(entries_, [&](const ShelfHold& entry) {
    return is_conversation_on(*entry, footing) && std::ranges::equal(entry->ids, ids);
  });
  if (same != entries_.end()) {
    use(same);
    return {};
  }
  if (ids.size() <= shared_tokens) return {};
  KV_ASSIGN(size_t bytes, close_tightly(footing.cache, ids.size() - shared_tokens));
  bytes += ids.size_bytes();
  if (bytes <= limit_bytes_ && make_room(bytes)) {
    keep({std::move(footing), bytes, {ids.begin(), ids.end()}, prompt_tokens, shared_tokens});
  }
  return {};
}

void Shelf::forget(const Model& model) {
  entries_.remove_if([&](const ShelfHold& entry) {
    if (entry->footing.model != &model) return false;
    bytes_ -= entry->bytes;
    return true;
  });
}

}  // namespace kvkeep
