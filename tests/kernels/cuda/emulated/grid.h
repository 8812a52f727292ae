// Runs a kernel on the host: one block at a time, with a fibre for each of its threads.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/launch.h"

namespace kvkeep::cuda::emulated {

struct Index {
  unsigned x = 0;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

// Aborts on a deadlock, such as a warp operation that some lanes skip, and if the kernel never
// called await_earlier_kernels().
void run_grid(const Launch& launch);

// The rest is for kernels to call.

using Registers = std::array<uint32_t, 6>;
using WarpRegisters = std::array<Registers, 32>;

// Waits for the whole warp, and gives every lane's registers, until this lane's next exchange.
const WarpRegisters& exchange(const Registers& mine);

// The m16n8k16 matrix instruction. The registers are a's four and b's two.
void multiply_matrices(const Registers& mine, float (*widen)(uint16_t), float (&sums)[4]);

// Each block finds it full of NaNs.
float* dynamic_shared();

void sync_block();
void note_awaited();

}  // namespace kvkeep::cuda::emulated
