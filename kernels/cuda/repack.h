#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/operations.h"

namespace kvkeep::cuda {

// A plane's floats fit every card's shared memory up to this head size. Those of a wider head lie
// in global scratch.
inline constexpr int kLargestSharedHead = 128;

// Padded, so that threads that each read a token of their own meet in no bank.
KV_HOST_DEVICE constexpr int token_floats(int head_size) { return head_size + 4; }
constexpr int plane_floats(int head_size) { return kTileSlots * token_floats(head_size); }
static_assert(plane_floats(kLargestSharedHead) * sizeof(float) <= kMostSharedBytes);

// An item is one of the target's used tiles.
struct RepackArgument {
  StagedJobs<Repack> jobs;
  float* planes;  // [blocks][plane_floats] for wide heads, or null.
  int64_t plane_floats;
  int* not_finite;  // Set to 1 if an entry to be quantized isn't finite.
};

// `head_size` is the jobs' largest. Each plane needs a block, but those of wide heads share any
// number.
Launch repack_launch(const RepackArgument& argument, int head_size, int blocks);

}  // namespace kvkeep::cuda
