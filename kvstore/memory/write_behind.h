#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "kvstore/disk/write_watch.h"
#include "kvstore/tier/tier.h"

namespace kvkeep {

// Hands new DRAM blocks to a slower tier, in order and in batches, on a thread of its own. The
// first of the backlog are held in DRAM. The rest are written only if they are still there at their
// turn, so a slow tier never stalls a put. Thread-safe. Dropping it writes out the backlog.
class WriteBehind {
 public:
  struct Item {
    Tier::Held block;
    Origin origin;
  };
  // Answers how many of the blocks it could not write.
  using Sink = std::function<size_t(std::span<const Item>)>;

  WriteBehind(Tier& dram, uint64_t max_held_bytes, std::chrono::milliseconds deadline, Sink sink);

  // `block` is published. With Backlog::kWait it is held in any case, so call wait_for_room()
  // first.
  void add(const Tier::Held& block, const Origin& origin, Backlog backlog);
  // These fail as WriteWatch::wait() does.
  Status wait_for_room(uint64_t bytes);
  // Waits for all that was added before.
  Status drain();

  uint64_t backlog_bytes() const;
  uint64_t dropped_blocks() const;

 private:
  struct Entry {
    Key key{};
    uint64_t bytes = 0;
    Item item;
  };

  void run(const std::stop_token& stop);
  size_t write(std::span<Entry> entries);

  Tier& dram_;
  const uint64_t max_held_bytes_;
  const Sink sink_;
  mutable std::mutex mutex_;
  std::condition_variable_any added_;
  WriteWatch written_;
  std::deque<Entry> entries_;
  uint64_t backlog_bytes_ = 0;
  uint64_t added_blocks_ = 0, finished_blocks_ = 0, dropped_blocks_ = 0;
  std::jthread thread_;
};

}  // namespace kvkeep
