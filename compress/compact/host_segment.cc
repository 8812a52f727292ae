#include "compress/compact/host_segment.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cpu/expand.h"
#include "kernels/float16.h"
#include "kernels/tile_fit.h"

namespace kvkeep::compact {
namespace {

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class Byte>
struct Plane {
  Byte* data;
  PlaneLayout layout;

  float scale(int column) const {
    return from_bf16(read<uint16_t>(data + layout.scales_offset() + 2 * column));
  }
  fit::Range range(int row) const {
    return {from_fp16(read<uint16_t>(data + layout.steps_offset() + 2 * row)),
            from_fp16(read<uint16_t>(data + layout.centres_offset() + 2 * row))};
  }

  void set(int row, int column, float value) const {
    const float middle = layout.middle_code();
    const uint32_t code =
        layout.exact() ? to_bf16(value)
                       : static_cast<uint32_t>(
                             fit::centred_code(value / scale(column), range(row), middle) + middle);
    layout.set_code(reinterpret_cast<uint32_t*>(data), row, column, code);
  }
};

template <class Byte>
Plane<Byte> keys_of(Byte* tile, TileLayout layout) {
  return {tile, layout.keys()};
}
template <class Byte>
Plane<Byte> values_of(Byte* tile, TileLayout layout) {
  return {tile + layout.values_offset(), layout.values()};
}

void rotate_channels(std::span<double> vector) {
  const size_t order = hadamard_order(vector.size());
  for (size_t step = 1; step < order; step *= 2) {
    for (size_t i = 0; i < vector.size(); ++i) {
      if ((i & step) != 0) continue;
      const double other = std::exchange(vector[i + step], vector[i] - vector[i + step]);
      vector[i] += other;
    }
  }
  for (double& element : vector) element /= std::sqrt(order);
}

SegmentView view_of(const HostSegment& segment) {
  SegmentView view = segment.shape();
  view.data = const_cast<std::byte*>(segment.bytes().data());
  return view;
}

// Where an element of an exact plane is.
constexpr int exact_offset(PlaneLayout layout, int row, int column) {
  return 4 * (row / 2 * layout.columns + column) + row % 2 * 2;
}

}  // namespace

HostSegment::HostSegment(SegmentFormat format, int entries)
    : view_{.format = format, .entries = entries, .slots = round_up(entries, kSlotStep)},
      bytes_(segment_bytes(format, view_.slots)) {}

Result<HostSegment> HostSegment::download(Device& device, const SegmentView& view) {
  // The last tile that is used keeps its width.
  HostSegment segment(view.format, std::min(view.slots, view.used_tiles() * kTileSlots));
  segment.view_.entries = view.entries;
  if (view.entries > 0) KV_TRY(device.download(view.data, segment.bytes_));
  return segment;
}

HostSegment HostSegment::exact(SegmentFormat format, std::span<const float> keys,
                               std::span<const float> values) {
  KV_CHECK(format.exact() && !format.biased && keys.size() == values.size());
  HostSegment segment(format, keys.size() / format.head_size);
  for (int entry = 0, at = 0; entry < segment.entries(); ++entry) {
    std::byte* tile = &segment.bytes_[segment.tile_offset(entry)];
    const TileLayout layout = segment.view_.tile_layout(entry / kTileSlots);
    for (int i = 0; i < format.head_size; ++i, ++at) {
      keys_of(tile, layout).set(i, entry % kTileSlots, keys[at]);
      values_of(tile, layout).set(entry % kTileSlots, i, values[at]);
    }
  }
  return segment;
}

size_t HostSegment::tile_offset(int entry) const {
  return segment_bytes(view_.format, entry / kTileSlots * kTileSlots);
}

size_t HostSegment::bias_offset(int entry) const {
  return tile_offset(entry) + view_.tile_layout(entry / kTileSlots).biases_offset() +
         2 * (entry % kTileSlots);
}

HostSegment HostSegment::gather(std::span<const int> entries) const {
  HostSegment result({.head_size = view_.format.head_size, .biased = true}, entries.size());
  for (int entry = 0; entry < result.entries(); ++entry) {
    const int source = entries[entry];
    const auto copy = [&](auto plane_of, auto offset) {
      const auto from =
          plane_of(&bytes_[tile_offset(source)], view_.tile_layout(source / kTileSlots));
      const auto to = plane_of(&result.bytes_[result.tile_offset(entry)],
                               result.view_.tile_layout(entry / kTileSlots));
      for (int channel = 0; channel < view_.format.head_size; ++channel) {
        std::memcpy(to.data + offset(to.layout, entry % kTileSlots, channel),
                    from.data + offset(from.layout, source % kTileSlots, channel), 2);
      }
    };
    copy([](auto* tile, TileLayout layout) { return keys_of(tile, layout); },
         [](PlaneLayout layout, int slot, int channel) {
           return exact_offset(layout, channel, slot);
         });
    copy([](auto* tile, TileLayout layout) { return values_of(tile, layout); }, exact_offset);
  }
  return result;
}

void HostSegment::get_value(int entry, std::span<double> value) const {
  std::vector<float> expanded(value.size());
  cpu::expand(
      {.segment = view_of(*this), .first_entry = entry, .entries = 1, .values = {expanded.data()}});
  std::ranges::copy(expanded, value.begin());
}

void HostSegment::get_all(float* keys, float* values) const {
  const int size = view_.format.head_size;
  cpu::expand(
      {view_of(*this), 0, entries(), {keys, DataType::kF32, size}, {values, DataType::kF32, size}});
}

float HostSegment::bias(int entry) const {
  return view_.format.biased ? from_fp16(read<uint16_t>(&bytes_[bias_offset(entry)])) : 0;
}

void HostSegment::take_keys(const HostSegment& tiled) {
  const int size = view_.format.head_size;
  std::vector<float> keys(kTileSlots * size);
  for (int first = 0; first < entries(); first += kTileSlots) {
    const int tile = first / kTileSlots;
    const Plane from =
        keys_of(&tiled.bytes_[tiled.tile_offset(first)], tiled.view_.tile_layout(tile));
    const Plane to = keys_of(&bytes_[tile_offset(first)], view_.tile_layout(tile));
    if (!view_.format.exact()) {
      std::copy_n(from.data, from.layout.bytes(), to.data);
      continue;
    }
    const int count = std::min(kTileSlots, entries() - first);
    cpu::expand({view_of(tiled), first, count, {keys.data(), DataType::kF32, size}});
    for (int slot = 0; slot < count; ++slot) {
      for (int i = 0; i < size; ++i) to.set(i, slot, keys[slot * size + i]);
    }
  }
}

void HostSegment::set_value(int entry, std::span<const double> value) {
  const Plane plane = values_of(&bytes_[tile_offset(entry)], view_.tile_layout(entry / kTileSlots));
  std::vector<double> stored(value.begin(), value.end());
  if (!view_.format.exact()) rotate_channels(stored);
  for (size_t i = 0; i < stored.size(); ++i) plane.set(entry % kTileSlots, i, stored[i]);
}

void HostSegment::set_bias(int entry, float bias) {
  write(to_fp16(bias), &bytes_[bias_offset(entry)]);
}

Result<std::vector<Segment>> upload(Device& device, std::span<const HostSegment> segments) {
  std::vector<SegmentView> shapes;
  for (const HostSegment& segment : segments) shapes.push_back(segment.shape());
  if (total_stride(shapes) == 0) return lay_out_segments(nullptr, shapes);
  KV_ASSIGN(std::vector<Segment> uploaded, allocate_segments(device, shapes));
  for (size_t i = 0; i < segments.size(); ++i) {
    if (shapes[i].entries > 0) KV_TRY(device.upload(segments[i].bytes(), uploaded[i].view.data));
  }
  return uploaded;
}

Result<std::vector<HostSegment>> quantize(Device& device, std::span<const HostSegment> segments,
                                          std::span<const Coding> codings) {
  KV_ASSIGN(const std::vector<Segment> exact, upload(device, segments));
  std::vector<Piece> pieces;
  pieces.reserve(exact.size());
  for (const Segment& segment : exact) {
    pieces.push_back(codings[pieces.size()].piece(segment.view, 0, segment.view.entries));
  }
  KV_ASSIGN(const std::vector<Segment> tiled, repack_pieces(device, pieces));
  std::vector<HostSegment> result;
  for (const Segment& segment : tiled) {
    KV_ASSIGN(HostSegment host, HostSegment::download(device, segment.view));
    result.push_back(std::move(host));
  }
  return result;
}

}  // namespace kvkeep::compact
