#include "kvstore/disk/write_watch.h"

#include <thread>
#include <utility>

namespace kvkeep {
namespace {

constexpr int kSlices = 16;

}  // namespace

void WriteWatch::advance() {
  ++steps_;
  stuck_ = false;
  advanced_.notify_all();
}

Status WriteWatch::wait(std::unique_lock<std::mutex>& lock, const std::function<bool()>& done) {
  for (int quiet_slices = 0; !done();) {
    if (stuck_) {
      return fail(ErrorCode::kIo, "a write to the disk did not end within {} ms",
                  deadline_.count());
    }
    const bool advanced = advanced_.wait_for(lock, deadline_ / kSlices,
                                             [&, seen = steps_] { return steps_ != seen; });
    quiet_slices = advanced ? 0 : quiet_slices + 1;
    if (quiet_slices == kSlices) stuck_ = true;
  }
  return {};
}

Result<std::unique_lock<WriteTurn>> WriteTurn::take() {
  std::unique_lock lock(mutex_);
  KV_TRY(watch_.wait(lock, [&] { return !taken_; }));
  taken_ = true;
  return std::unique_lock(*this, std::adopt_lock);
}

void WriteTurn::lock() {
  Result<std::unique_lock<WriteTurn>> turn = take();
  for (; !turn.ok(); turn = take()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  turn->release();
}

void WriteTurn::unlock() {
  const std::lock_guard lock(mutex_);
  taken_ = false;
  watch_.advance();
}

}  // namespace kvkeep
