// What the host code and the kernels both see of a launch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace kvkeep::cuda {

// The most dynamic shared memory that every supported card gives a block, beside some static.
inline constexpr int kMostSharedBytes = 80 << 10;

// A kernel with its one argument, a struct without padding. The kernel must call
// await_earlier_kernels() before it touches anything that they touch.
struct Launch {
  const void* kernel = nullptr;
  int blocks = 0;
  int threads = 0;
  int shared_bytes = 0;  // For dynamic_shared().
  alignas(8) std::array<std::byte, 96> argument{};

  bool operator==(const Launch&) const = default;
};

template <class Kernel, class Argument>
Launch make_launch(Kernel* kernel, int blocks, int threads, const Argument& argument) {
  static_assert(sizeof(Argument) <= sizeof(Launch::argument));
  Launch launch{reinterpret_cast<const void*>(kernel), blocks, threads};
  std::memcpy(launch.argument.data(), &argument, sizeof(Argument));
  return launch;
}

// Ragged work for one launch. Job j has items first_items[j] to first_items[j + 1] - 1, and a warp
// or a block finds its own with find_item().
template <class Job>
struct StagedJobs {
  const Job* jobs;
  const int* first_items;  // [count + 1]
  int64_t count;
};

}  // namespace kvkeep::cuda
