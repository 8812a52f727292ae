#include "kvstore/memory/write_behind.h"

#include <algorithm>

namespace kvkeep {
namespace {

constexpr uint64_t kMaxBatchBytes = uint64_t{64} << 20;
// Bounds the queue's own memory when blocks are small.
constexpr size_t kMaxEntries = size_t{1} << 18;

}  // namespace

WriteBehind::WriteBehind(Tier& dram, uint64_t max_held_bytes, std::chrono::milliseconds deadline,
                         Sink sink)
    : dram_(dram),
      max_held_bytes_(std::min(max_held_bytes, kMaxEntries * kPageBytes)),
      sink_(std::move(sink)),
      written_(deadline),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void WriteBehind::add(const Tier::Held& block, const Origin& origin, Backlog backlog) {
  const uint64_t bytes = round_up_to_page(block.bytes());
  const std::lock_guard lock(mutex_);
  const bool held = backlog == Backlog::kWait || backlog_bytes_ + bytes <= max_held_bytes_;
  if (!held && (backlog_bytes_ + bytes > dram_.limit_bytes() || entries_.size() >= kMaxEntries)) {
    ++dropped_blocks_;
    return;
  }
  entries_.push_back({block.key(), bytes, {held ? block.share() : Tier::Held(), origin}});
  backlog_bytes_ += bytes;
  ++added_blocks_;
  added_.notify_one();
}

Status WriteBehind::wait_for_room(uint64_t bytes) {
  std::unique_lock lock(mutex_);
  // Others' puts that don't wait may keep the backlog long for ever.
  return written_.wait(lock, [&, ahead = added_blocks_] {
    return finished_blocks_ >= ahead || backlog_bytes_ + bytes <= max_held_bytes_;
  });
}

Status WriteBehind::drain() {
  std::unique_lock lock(mutex_);
  return written_.wait(lock, [&, ahead = added_blocks_] { return finished_blocks_ >= ahead; });
}

uint64_t WriteBehind::backlog_bytes() const {
  const std::lock_guard lock(mutex_);
  return backlog_bytes_;
}

uint64_t WriteBehind::dropped_blocks() const {
  const std::lock_guard lock(mutex_);
  return dropped_blocks_;
}

void WriteBehind::run(const std::stop_token& stop) {
  const uint64_t batch_bytes = std::min(kMaxBatchBytes, dram_.limit_bytes() / 8);
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return !entries_.empty(); })) {
    std::vector<Entry> batch;
    uint64_t bytes = 0;
    do {
      bytes += batch.emplace_back(std::move(entries_.front())).bytes;
      entries_.pop_front();
    } while (!entries_.empty() && bytes + entries_.front().bytes <= batch_bytes);
    lock.unlock();
    const size_t dropped = write(batch);
    lock.lock();
    dropped_blocks_ += dropped;
    finished_blocks_ += batch.size();
    backlog_bytes_ -= bytes;
    written_.advance();
  }
}

size_t WriteBehind::write(std::span<Entry> entries) {
  std::vector<Item> items;
  for (auto& [key, bytes, item] : entries) {
    if (!item.block) item.block = dram_.find_published(key);
    if (item.block) items.push_back(std::move(item));
  }
  return entries.size() - items.size() + (items.empty() ? 0 : sink_(items));
}

}  // namespace kvkeep
