#include "compress/quant/tiling.h"

#include <algorithm>

namespace kvkeep {

std::optional<Widths> parse_widths(std::string_view text) {
  const auto is_width = [](char digit) { return std::string_view("2348").find(digit) < 4; };
  if (text.size() != 4 || text[0] != 'k' || text[2] != 'v') return std::nullopt;
  if (!is_width(text[1]) || !is_width(text[3])) return std::nullopt;
  return Widths{static_cast<int8_t>(text[1] - '0'), static_cast<int8_t>(text[3] - '0')};
}

Piece Coding::piece(const SegmentView& source, int first_entry, int entries) const {
  Piece piece{source, first_entry, entries, quantized(source.format, widths.keys, widths.values)};
  piece.format.key_centres = key_centres;
  // A calibrated basis does little for compacted entries, and may be larger than all of them.
  if (source.format.biased && encoder.keys != nullptr) return piece;
  piece.basis = basis;
  piece.encoder = encoder;
  return piece;
}

// What is tiled already stays as it is.
std::vector<Piece> Tiling::cut(std::span<const SegmentView> head, const Coding& coding) const {
  int after = 0;
  for (const SegmentView& view : head) after += view.entries;
  int before = 0;
  // Beside compacted entries there is only the template, which stays exact.
  const bool compacted = std::ranges::any_of(head, [](auto& view) { return view.format.biased; });

  std::vector<Piece> pieces;
  for (const SegmentView& view : head) {
    after -= view.entries;
    // A biased segment is compacted: its entries are neither first nor recent.
    const Windows kept = view.format.biased ? Windows() : windows_;
    const int first = std::max(0, kept.first - before);
    int body = view.entries - first - std::max(0, kept.recent - after);
    if (kept.whole_tiles) body -= body % kTileSlots;
    before += view.entries;

    if (!view.format.exact() || body <= 0 || (compacted && !view.format.biased)) {
      pieces.push_back(whole(view));
      continue;
    }
    const Piece parts[] = {{view, 0, first, view.format},
                           coding.piece(view, first, body),
                           {view, first + body, view.entries - first - body, view.format}};
    std::ranges::copy_if(parts, std::back_inserter(pieces),
                         [](const Piece& piece) { return piece.entries > 0; });
  }
  return pieces;
}

Status Tiling::apply(KvCache& cache, int layer, std::span<const Coding> codings) const {
  const int heads = cache.shape().kv_heads;
  std::vector<Piece> pieces;
  std::vector<size_t> starts = {0};
  for (int head = 0; head < heads; ++head) {
    std::ranges::copy(cut(views_of(cache.segments(layer, head)), codings[layer * heads + head]),
                      std::back_inserter(pieces));
    starts.push_back(pieces.size());
  }
  KV_ASSIGN(const std::vector<Segment> segments, make(cache.device(), pieces));
  for (int head = 0; head < heads; ++head) {
    cache.replace(layer, head,
                  std::span(segments).subspan(starts[head], starts[head + 1] - starts[head]));
  }
  return {};
}

Status Tiling::seal(KvCache& cache, int layer, std::span<const Coding> codings) const {
  const int heads = cache.shape().kv_heads;
  const int open = cache.open_entries(layer);
  const int first = std::max(0, windows_.first - (cache.position() - open));
  const int body = (open - first - windows_.recent) / kTileSlots * kTileSlots;
  if (body <= 0) return {};
  std::vector<Piece> pieces;
  for (int head = 0; head < heads; ++head) {
    const SegmentView source = cache.segments(layer, head).back().view;
    if (first > 0) pieces.push_back({source, 0, first, source.format});
    pieces.push_back(codings[layer * heads + head].piece(source, first, body));
  }
  KV_ASSIGN(const std::vector<Segment> sealed, make(cache.device(), pieces));
  return cache.seal(layer, sealed);
}

size_t Tiling::predict_bytes(const SegmentView& head, int heads) const {
  size_t bytes = 0;
  for (const Coding& coding : codings_for_size(heads)) {
    for (const Piece& piece : cut({&head, 1}, coding)) {
      bytes += true_bytes(piece.format, piece.entries);
    }
  }
  return bytes;
}

}  // namespace kvkeep
