#include "kvstore/memory/leases.h"

namespace kvkeep {

uint64_t Leases::open(std::vector<Tier::Held> blocks, std::chrono::milliseconds time) {
  const Time end = clock_.now() + time;
  const std::lock_guard lock(mutex_);
  open_.emplace(++last_id_, Entry{end, std::move(blocks)});
  ends_.emplace(end, last_id_);
  return last_id_;
}

void Leases::release(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = open_.extract(id)) ends_.erase({entry.mapped().end, id});
}

void Leases::expire() {
  const auto now = clock_.now();
  const std::lock_guard lock(mutex_);
  for (; !ends_.empty() && ends_.begin()->first <= now; ++expired_) {
    open_.erase(ends_.extract(ends_.begin()).value().second);
  }
}

void Leases::report(StoreStats& stats) {
  expire();
  const std::lock_guard lock(mutex_);
  stats.leases = open_.size();
  stats.expired_leases = expired_;
}

}  // namespace kvkeep
