#pragma once

#include <map>
#include <mutex>
#include <set>

#include "kvstore/disk/volume.h"
#include "kvstore/tier/tier.h"

namespace kvkeep {

// Holds on blocks that end by themselves. Thread-safe.
class Leases {
 public:
  explicit Leases(Volume& clock) : clock_(clock) {}

  uint64_t open(std::vector<Tier::Held> blocks, std::chrono::milliseconds time);
  void release(uint64_t id);
  // Ends those whose time is up. Called whenever that could matter, instead of by a timer.
  void expire();
  // Fills in `leases` and `expired_leases`.
  void report(StoreStats& stats);

 private:
  using Time = std::chrono::steady_clock::time_point;
  struct Entry {
    Time end;
    std::vector<Tier::Held> blocks;
  };

  Volume& clock_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> open_;  // By id.
  std::set<std::pair<Time, uint64_t>> ends_;
  uint64_t last_id_ = 0;
  uint64_t expired_ = 0;
};

}  // namespace kvkeep
