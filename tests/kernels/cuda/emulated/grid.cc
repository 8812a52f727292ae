#include "tests/kernels/cuda/emulated/grid.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cmath>
#include <vector>

#include "base/result.h"

namespace kvkeep::cuda::emulated {
namespace {

using boost::context::fiber;

constexpr unsigned kLanes = 32;
constexpr size_t kStackBytes = 256 << 10;

struct Barrier {
  unsigned arrived = 0;
  unsigned passed = 0;
};

struct Warp {
  Barrier barrier;
  // Two of each in turn, since a lane may reach the next exchange before others have read this one.
  std::array<WarpRegisters, 2> registers;
  std::array<std::array<float, 16 * 8>, 2> products;
};

struct Thread {
  fiber resume;
  fiber scheduler;
};

std::vector<Warp> warps;
std::vector<Thread> threads;
std::vector<float> shared_memory;
Barrier block_barrier;
bool advanced = false;  // In this round of all threads.
bool awaited = false;

// The last to arrive runs `when_full`.
template <class Action>
void wait_at(Barrier& barrier, unsigned count, const Action& when_full) {
  const unsigned passed = barrier.passed;
  advanced = true;
  if (++barrier.arrived == count) {
    when_full();
    barrier = {0, passed + 1};
  }
  fiber& scheduler = threads[threadIdx.x].scheduler;
  while (barrier.passed == passed) scheduler = std::move(scheduler).resume();
}

template <class Action>
unsigned meet_warp(const Registers& mine, const Action& when_full) {
  Warp& warp = warps[threadIdx.x / kLanes];
  const unsigned turn = warp.barrier.passed % 2;
  warp.registers[turn][threadIdx.x % kLanes] = mine;
  wait_at(warp.barrier, kLanes, [&] { when_full(warp.registers[turn], warp.products[turn]); });
  return turn;
}

void run_block(const Launch& launch) {
  static boost::context::pooled_fixedsize_stack stacks(kStackBytes);
  const auto kernel = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(launch.kernel));
  warps.assign(blockDim.x / kLanes, {});
  threads.resize(blockDim.x);
  shared_memory.assign(launch.shared_bytes / sizeof(float), NAN);
  for (Thread& thread : threads) {
    thread.resume = fiber(std::allocator_arg, stacks, [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      kernel(launch.argument.data());
      advanced = true;
      return std::move(thread.scheduler);
    });
  }
  for (bool running = true; running;) {
    running = advanced = false;
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      fiber& resume = threads[threadIdx.x].resume;
      if (resume) resume = std::move(resume).resume();
      running = running || resume;
    }
    KV_CHECK(advanced);
  }
}

}  // namespace

void run_grid(const Launch& launch) {
  KV_CHECK(launch.blocks > 0 && launch.threads % kLanes == 0 && launch.threads <= 1024);
  gridDim.x = launch.blocks;
  blockDim.x = launch.threads;
  awaited = false;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(launch);
  KV_CHECK(awaited);
}

const WarpRegisters& exchange(const Registers& mine) {
  const unsigned turn = meet_warp(mine, [](const auto& /*lanes*/, auto& /*product*/) {});
  return warps[threadIdx.x / kLanes].registers[turn];
}

void multiply_matrices(const Registers& mine, float (*widen)(uint16_t), float (&sums)[4]) {
  const unsigned turn = meet_warp(mine, [&](const WarpRegisters& lanes, auto& product) {
    product = {};
    for (int k = 0; k < 16; ++k) {
      const auto element = [&](int g, int index) {
        return widen(lanes[g * 4 + k % 8 / 2][index] >> k % 2 * 16);
      };
      std::array<float, 8> b;
      for (int column = 0; column < 8; ++column) b[column] = element(column, 4 + k / 8);
      for (int row = 0; row < 16; ++row) {
        const float a = element(row % 8, row / 8 + k / 8 * 2);
        for (int column = 0; column < 8; ++column) product[row * 8 + column] += a * b[column];
      }
    }
  });
  const auto& product = warps[threadIdx.x / kLanes].products[turn];
  for (int i = 0; i < 4; ++i) sums[i] += product[i / 2 * 64 + threadIdx.x % kLanes * 2 + i % 2];
}

float* dynamic_shared() { return shared_memory.data(); }

void sync_block() {
  wait_at(block_barrier, blockDim.x, [] {});
}

void note_awaited() { awaited = true; }

}  // namespace kvkeep::cuda::emulated
