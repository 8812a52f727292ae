#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

namespace kvkeep {

// A write that the kernel never finishes can't be taken back, so it would keep a server from ever
// stopping. While the result lives, the process exits with status 1 once `progress` has stood still
// for `deadline`. The store survives that as it does a kill.
std::jthread exit_if_stuck(std::shared_ptr<const std::atomic<uint64_t>> progress,
                           std::chrono::milliseconds deadline);

}  // namespace kvkeep
