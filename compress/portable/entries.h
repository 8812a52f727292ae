// A head's exact entries as plain matrices on the host.
#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "runtime/segment.h"

namespace kvkeep::portable {

struct Entries {
  int count = 0;
  std::vector<float> keys;    // [count][head_size]
  std::vector<float> values;  // [count][head_size]
  std::vector<float> biases;  // [count]
};

// Those of exact segments, one after another.
Result<Entries> download_entries(Device& device, std::span<const Segment> segments);

// A segment for each head, rounded to bf16 and without the biases.
Result<std::vector<Segment>> upload_entries(Device& device, std::span<const Entries> heads,
                                            SegmentFormat format);

// Turns keys or queries, [any][2 * frequencies], as if they had come `positions` later.
void move_positions(std::span<float> vectors, std::span<const float> frequencies, int positions);

}  // namespace kvkeep::portable
