// Segments' bytes on the host, where entries are chosen and refitted.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/result.h"
#include "compress/quant/tiling.h"
#include "runtime/segment.h"

namespace kvkeep::compact {

class HostSegment {
 public:
  static Result<HostSegment> download(Device& device, const SegmentView& view);

  // Rounded to bf16, with no biases. Each list is [entries][head_size].
  static HostSegment exact(SegmentFormat format, std::span<const float> keys,
                           std::span<const float> values);

  // Of an exact segment: the entries in this order, exact and with biases of zero.
  HostSegment gather(std::span<const int> entries) const;

  int entries() const { return view_.entries; }
  const SegmentView& shape() const { return view_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Vectors are in the model's own channels, whatever the format.
  void get_value(int entry, std::span<double> value) const;
  // Each gets [entries][head_size].
  void get_all(float* keys, float* values) const;
  float bias(int entry) const;
  // Stores the nearest that the format, and a tile's ranges as they are, can hold.
  void set_value(int entry, std::span<const double> value);
  void set_bias(int entry, float bias);
  // Takes the keys of a tiled segment of as many entries: as they are if the formats are the same,
  // and otherwise into an exact segment.
  void take_keys(const HostSegment& tiled);

 private:
  HostSegment(SegmentFormat format, int entries);

  size_t tile_offset(int entry) const;
  size_t bias_offset(int entry) const;

  SegmentView view_;  // Without data.
  std::vector<std::byte> bytes_;
};

// All in one allocation.
Result<std::vector<Segment>> upload(Device& device, std::span<const HostSegment> segments);

// What a device makes of these exact, biased segments, each in its own coding.
Result<std::vector<HostSegment>> quantize(Device& device, std::span<const HostSegment> segments,
                                          std::span<const Coding> codings);

}  // namespace kvkeep::compact
