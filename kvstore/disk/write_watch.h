// Waiting for writes, which a failing disk may never finish.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/result.h"

namespace kvkeep {

inline constexpr std::chrono::milliseconds kWriteDeadline{30'000};

// A condition variable whose waiters give up. Its user's mutex guards it.
class WriteWatch {
 public:
  explicit WriteWatch(std::chrono::milliseconds deadline) : deadline_(deadline) {}

  // Tells the waiters of progress.
  void advance();
  // kIo once the deadline has passed with no progress, and from then on at once, until there is
  // some. Time in which the process is stopped doesn't count.
  Status wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done);

 private:
  const std::chrono::milliseconds deadline_;
  std::condition_variable advanced_;
  uint64_t steps_ = 0;
  bool stuck_ = false;
};

// A mutex for those who write to the disk.
class WriteTurn {
 public:
  explicit WriteTurn(std::chrono::milliseconds deadline) : watch_(deadline) {}

  // kIo if its holder is stuck.
  Result<std::unique_lock<WriteTurn>> take();
  // Waits for ever.
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  WriteWatch watch_;
  bool taken_ = false;
};

}  // namespace kvkeep
