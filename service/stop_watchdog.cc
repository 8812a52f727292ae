#include "service/stop_watchdog.h"

#include <cstdlib>

#include "kvstore/disk/write_watch.h"
#include "service/log.h"

namespace kvkeep {

std::jthread exit_if_stuck(std::shared_ptr<const std::atomic<uint64_t>> progress,
                           std::chrono::milliseconds deadline) {
  return std::jthread([progress = std::move(progress), deadline](const std::stop_token& stop) {
    std::mutex mutex;
    WriteWatch watch(deadline);
    const std::stop_callback wake(stop, [&] {
      const std::lock_guard lock(mutex);
      watch.advance();
    });
    std::unique_lock lock(mutex);
    while (!stop.stop_requested()) {
      const Status moved = watch.wait(lock, [&, seen = progress->load()] {
        return stop.stop_requested() || *progress != seen;
      });
      if (!moved.ok()) {
        log_warning(moved.error().within("giving up the backlog").message);
        std::_Exit(1);
      }
      watch.advance();
    }
  });
}

}  // namespace kvkeep
