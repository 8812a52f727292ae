// Runs Device::attend on seeded inputs, and compares each query's result with the reference.
#pragma once

#include <vector>

#include "kernels/operations.h"
#include "tests/kernels/sampler.h"
#include "tests/kernels/suite/device_test.h"

namespace kvkeep {

struct SegmentCase {
  int entries = 0;  // Of KV head 0. Each later head has three more, unless this is 0.
  int key_bits = kExactBits;
  int value_bits = kExactBits;
  bool biased = false;
  int position_offset = 0;
  int spare_slots = 0;
  int basis = 0;  // Which of the KV head's bases, from 1; or 0 for none.
  KeyCentres key_centres = KeyCentres::kScaled;
};

struct SequenceCase {
  int tokens = 1;
  std::vector<SegmentCase> segments;
  int shared = 0;  // So many of the previous sequence's first segments come before those.
};

struct AttendCase {
  HeadShape shape;
  std::vector<SequenceCase> sequences;
  bool causal = true;
  bool log_sum_exp = true;
  // With unit keys, this is the spread of the logits: 0.1 is flat, and 4 is peaked.
  reference::Distribution queries;
  reference::Distribution keys;
  reference::Distribution values{.offset_spread = 0.5};
  // Points each query at an entry on the edge of a segment or of what its token may see, where
  // one entry too many or too few changes the whole result.
  bool edges = false;
  // Gives all values the largest code and one step, which makes integer sums as large as can be.
  bool largest_codes = false;
};

void check_attend(DeviceTest& test, const AttendCase& inputs);

}  // namespace kvkeep
