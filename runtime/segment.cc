#include "runtime/segment.h"

namespace kvkeep {

size_t total_stride(std::span<const SegmentView> views) {
  size_t bytes = 0;
  for (const SegmentView& view : views) bytes += segment_stride(view);
  return bytes;
}

std::vector<Segment> lay_out_segments(const Buffer& memory, std::span<const SegmentView> shapes) {
  std::vector<Segment> segments;
  std::byte* next = memory.get();
  for (SegmentView view : shapes) {
    view.data = next;
    next += segment_stride(view);
    segments.push_back({memory, view});
  }
  return segments;
}

Result<std::vector<Segment>> allocate_segments(Device& device,
                                               std::span<const SegmentView> shapes) {
  if (shapes.empty()) return std::vector<Segment>();
  KV_ASSIGN(const Buffer memory, device.allocate(total_stride(shapes)));
  return lay_out_segments(memory, shapes);
}

std::vector<SegmentView> views_of(std::span<const Segment> segments) {
  std::vector<SegmentView> views;
  for (const Segment& segment : segments) views.push_back(segment.view);
  return views;
}

Result<std::vector<Segment>> repack_pieces(Device& device, std::span<const Piece> pieces) {
  std::vector<SegmentView> shapes;
  for (const Piece& piece : pieces) {
    shapes.push_back({.format = piece.format,
                      .entries = piece.entries,
                      .slots = round_up(piece.entries + piece.spare_slots, kSlotStep),
                      .position_offset = piece.source.position_offset,
                      .basis = piece.basis});
  }
  KV_ASSIGN(std::vector<Segment> segments, allocate_segments(device, shapes));

  std::vector<Repack> jobs;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const SegmentView& source = pieces[i].source;
    const SegmentView& target = segments[i].view;
    if (!source.format.exact()) {
      KV_CHECK(source.format == target.format && source.entries == target.entries &&
               source.slots == target.slots);
      device.copy(source.data, target.data, segment_bytes(source.format, source.slots));
    } else if (target.entries > 0) {
      jobs.push_back({source, pieces[i].first_entry, target, pieces[i].encoder});
    }
  }
  if (!jobs.empty()) KV_TRY(device.repack(jobs));
  return segments;
}

}  // namespace kvkeep
