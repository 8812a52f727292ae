// Reading a segment's entries back as plain numbers, on the host.
#pragma once

#include <cstddef>

#include "kernels/cpu/device.h"

namespace kvkeep::cpu {

// Keys or values in host memory. The strides count elements, and one of them is 1.
struct EntryTable {
  void* data = nullptr;  // Of the first entry that is asked for. Null if these aren't wanted.
  DataType type = DataType::kF32;
  ptrdiff_t entry_stride = 0;
  ptrdiff_t channel_stride = 1;
};

// Entries come out in the model's own channels, whatever the format and basis, and rounded to the
// nearest. fp16 saturates, and so does a tiled entry beyond bf16's range. Biases and the position
// offset are not applied.
struct Expansion {
  SegmentView segment;  // In host memory, as its basis is. Any alignment to 4 bytes will do.
  int first_entry = 0;
  int entries = 0;
  EntryTable keys, values;
};

// On the caller's thread, with the fastest target. Thread-safe.
void expand(const Expansion& expansion);
// For tests. `target` is one of supported_targets().
void expand(const Expansion& expansion, Target target);

}  // namespace kvkeep::cpu
