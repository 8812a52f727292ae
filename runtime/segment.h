#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/result.h"
#include "kernels/device.h"

namespace kvkeep {

// Entries of one KV head that never change. Copies share the memory.
struct Segment {
  Buffer memory;
  SegmentView view;
};

constexpr SegmentFormat exact_format(const HeadShape& shape) {
  return {static_cast<int16_t>(shape.head_size)};
}

// The size of `entries` entries with their scales, biases and the last tile's padding.
constexpr size_t true_bytes(SegmentFormat format, int entries) {
  return segment_bytes(format, round_up(entries, kSlotStep));
}

// The distance to the next segment in a buffer, which starts on a cache line too.
constexpr size_t segment_stride(const SegmentView& view) {
  return (segment_bytes(view.format, view.slots) + 63) / 64 * 64;
}

size_t total_stride(std::span<const SegmentView> views);

// Puts views that lack only their data one after another in `memory`, of total_stride() bytes.
std::vector<Segment> lay_out_segments(const Buffer& memory, std::span<const SegmentView> shapes);

// The same in new, zeroed memory.
Result<std::vector<Segment>> allocate_segments(Device& device, std::span<const SegmentView> shapes);

std::vector<SegmentView> views_of(std::span<const Segment> segments);

// A run of an exact segment's entries, and the format that it is to have. A tiled segment can only
// be taken whole, as it is.
struct Piece {
  SegmentView source;
  int first_entry = 0;
  int entries = 0;
  SegmentFormat format;
  int spare_slots = 0;  // Room to grow, for an open segment.
  // Of a tiled format. The segment that is made doesn't own the basis.
  const std::byte* basis = nullptr;
  BasisEncoder encoder;
};

constexpr Piece whole(const SegmentView& view) {
  return {.source = view, .entries = view.entries, .format = view.format, .basis = view.basis};
}

// Copies or quantizes each piece into a new segment, all in one allocation.
// Fails with kInvalid if an entry to be quantized is not finite.
Result<std::vector<Segment>> repack_pieces(Device& device, std::span<const Piece> pieces);

}  // namespace kvkeep
