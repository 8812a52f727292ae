#include "compress/portable/entries.h"

#include <cmath>
#include <utility>

#include "kernels/float16.h"

namespace kvkeep::portable {
namespace {

// One entry's part of a segment's words.
struct Slot {
  Slot(const SegmentView& view, std::vector<uint32_t>& words, int entry)
      : layout(view.tile_layout(entry / kTileSlots)),
        index(entry % kTileSlots),
        keys(&words[segment_bytes(view.format, entry - index) / 4]),
        values(keys + layout.values_offset() / 4) {}

  float bias() const {
    if (!layout.format.biased) return 0;
    return from_fp16(keys[layout.biases_offset() / 4 + index / 2] >> index % 2 * 16);
  }

  TileLayout layout;
  int index;
  uint32_t* keys;
  uint32_t* values;
};

std::vector<uint32_t> room_for(const SegmentView& view) {
  return std::vector<uint32_t>(segment_bytes(view.format, view.slots) / 4);
}

}  // namespace

Result<Entries> download_entries(Device& device, std::span<const Segment> segments) {
  Entries entries;
  for (const auto& [memory, view] : segments) {
    KV_CHECK(view.format.exact() && view.position_offset == 0);
    std::vector<uint32_t> words = room_for(view);
    KV_TRY(device.download(view.data, std::as_writable_bytes(std::span(words))));
    for (int entry = 0; entry < view.entries; ++entry) {
      const Slot slot(view, words, entry);
      for (int i = 0; i < view.format.head_size; ++i) {
        entries.keys.push_back(from_bf16(slot.layout.keys().code(slot.keys, i, slot.index)));
        entries.values.push_back(from_bf16(slot.layout.values().code(slot.values, slot.index, i)));
      }
      entries.biases.push_back(slot.bias());
    }
    entries.count += view.entries;
  }
  return entries;
}

Result<std::vector<Segment>> upload_entries(Device& device, std::span<const Entries> heads,
                                            SegmentFormat format) {
  std::vector<SegmentView> shapes;
  for (const Entries& head : heads) {
    shapes.push_back(
        {.format = format, .entries = head.count, .slots = round_up(head.count, kSlotStep)});
  }
  KV_ASSIGN(std::vector<Segment> segments, allocate_segments(device, shapes));
  for (size_t head = 0; head < heads.size(); ++head) {
    const Entries& entries = heads[head];
    std::vector<uint32_t> words = room_for(shapes[head]);
    for (int entry = 0, at = 0; entry < entries.count; ++entry) {
      const Slot slot(shapes[head], words, entry);
      for (int i = 0; i < format.head_size; ++i, ++at) {
        slot.layout.keys().set_code(slot.keys, i, slot.index, to_bf16(entries.keys[at]));
        slot.layout.values().set_code(slot.values, slot.index, i, to_bf16(entries.values[at]));
      }
    }
    KV_TRY(device.upload(std::as_bytes(std::span(words)), segments[head].view.data));
  }
  return segments;
}

void move_positions(std::span<float> vectors, std::span<const float> frequencies, int positions) {
  if (positions == 0) return;
  const size_t half = frequencies.size();
  std::vector<float> cosines;
  std::vector<float> sines;
  for (const double frequency : frequencies) {
    cosines.push_back(static_cast<float>(std::cos(positions * frequency)));
    sines.push_back(static_cast<float>(std::sin(positions * frequency)));
  }
  for (size_t first = 0; first < vectors.size(); first += 2 * half) {
    float* low = &vectors[first];
    float* high = low + half;
    for (size_t i = 0; i < half; ++i) {
      const float before = std::exchange(low[i], low[i] * cosines[i] - high[i] * sines[i]);
      high[i] = high[i] * cosines[i] + before * sines[i];
    }
  }
}

}  // namespace kvkeep::portable
