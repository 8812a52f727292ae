// DiskTier's start, space, cached blocks and pins. Its records are in disk_records.cc.
#include "kvstore/disk/disk_tier.h"

#include <algorithm>

#include "kvstore/disk/index_entries.h"

namespace kvkeep {
namespace {

// Deeper queues of writes gain nothing, and a read would wait behind them.
constexpr uint64_t kWriteQueueBytes = uint64_t{16} << 20;
constexpr size_t kBlocksInAStep = 64;

uint64_t end_of(std::span<const Extent> extents) {
  uint64_t end = 0;
  for (const Extent& extent : extents) end = std::max(end, extent.offset + extent.bytes);
  return round_up_to_page(end);
}

}  // namespace

DiskTier::DiskTier(std::shared_ptr<Volume> volume, uint64_t limit_bytes, Forget forget,
                   std::chrono::milliseconds write_deadline)
    : volume_(std::move(volume)),
      forget_(std::move(forget)),
      blocks_({.limit_bytes = round_down_to_page(limit_bytes),
               .last = true,
               .on_eviction = [this](const Key& key) { stale_.push_back(key); }},
              round_down_to_page(volume_->size())),
      turn_(write_deadline) {}

Result<std::unique_ptr<DiskTier>> DiskTier::open(std::shared_ptr<Volume> volume,
                                                 uint64_t limit_bytes, Forget forget,
                                                 std::chrono::milliseconds write_deadline) {
  std::unique_ptr<DiskTier> disk(
      new DiskTier(std::move(volume), limit_bytes, std::move(forget), write_deadline));
  KV_TRY(disk->load());
  return disk;
}

DiskTier::~DiskTier() {
  std::ignore = flush();
  trim();
}

Status DiskTier::load() {
  Index& index = volume_->index();
  KV_ASSIGN(std::vector<Record> records, kvkeep::list_records(index));
  KV_ASSIGN(const std::vector<Key> pins, list_pins(index));
  const uint64_t file_end = blocks_.with_space([](Space& space) { return space.end(); });

  // Entries overlap only after a failed write of the index. Records come first, and then pins.
  uint64_t claimed_end = 0;
  const auto restore_claimed = [&](const Key& key, bool even_if_cut_off) -> Status {
    if (claims_[key].block) return {};
    const Result<Placement> placement = find_placement(index, key);
    if (!placement.ok())
      return placement.error().code == ErrorCode::kIo ? placement.error() : Status();
    const uint64_t end = end_of(placement->extents);
    if (end > file_end && !even_if_cut_off) return {};
    blocks_.with_space([&](Space& space) { space.resize(std::max(space.end(), end)); });
    set_block(claims_[key], blocks_.restore(key, *placement));
    claimed_end = std::max(claimed_end, end);
    return {};
  };
  for (Record& record : records) {
    for (const BlockRef& block : record.blocks) {
      KV_TRY(restore_claimed(block.key, true));
      ++claims_[block.key].records;
    }
    records_[record.name] = std::move(record);
  }
  std::vector<IndexChange> changes;
  for (const Key& key : pins) {
    KV_TRY(restore_claimed(key, false));
    claims_[key].pinned = true;
    if (claims_[key].block) continue;
    unpin(key);
    changes.push_back(pin_entry(key, false));
  }

  const uint64_t cached_end = std::min(file_end, blocks_.limit_bytes());
  KV_TRY(scan_placements(index, [&](const Key& key, const Result<Placement>& placement) {
    if (claims_.contains(key)) return;
    if (!placement.ok() || end_of(placement->extents) > cached_end ||
        !blocks_.restore(key, *placement)) {
      stale_.push_back(key);
    }
  }));
  blocks_.finish_restoring();
  // What this process has read may not be durable yet, and space is about to be reused on its word.
  KV_TRY(write_index(changes, true));

  const auto [holes, used_end] =
      blocks_.with_space([](Space& space) { return std::pair(space.holes(), space.used_end()); });
  KV_TRY(volume_->resize(used_end));
  for (const Extent& hole : holes) {
    if (hole.offset < used_end) volume_->discard(hole);
  }
  blocks_.with_space(
      [&, end = used_end](Space& space) { space.resize(std::min(end, blocks_.limit_bytes())); });
  may_trim_ = claimed_end <= blocks_.limit_bytes();
  return {};
}

void DiskTier::drop_unreadable(const Tier::Held& block, const Error& error) {
  const std::lock_guard lock(mutex_);
  const auto claim = claims_.find(block.key());
  const bool kept =
      claim != claims_.end() && (claim->second.records > 0 || error.code != ErrorCode::kDamaged);
  if (kept || block.erased()) return;
  block.erase();
  unreadable_.push_back(block.share());
}

std::vector<Status> DiskTier::write(std::span<const NewBlock> blocks, BlockIo& io) {
  const auto turn = turn_.take();
  if (!turn.ok()) return {blocks.size(), turn.error()};
  // While the index fails, no more is written that it would have to catch up on.
  if (const Status caught_up = stale_.empty() ? Status() : write_index({}, false);
      !caught_up.ok()) {
    return {blocks.size(), caught_up};
  }
  std::vector<Status> results;
  for (const Result<Tier::Held>& written : write_bytes(blocks, io, Indexing::kAsWritten)) {
    results.push_back(written.ok() ? Status() : written.error());
  }
  if (const Status indexed = write_index({}, false); !indexed.ok()) {
    std::fill(results.begin(), results.end(), indexed);
  }
  return results;
}

std::vector<Result<Tier::Held>> DiskTier::write_bytes(std::span<const NewBlock> blocks, BlockIo& io,
                                                      Indexing indexing) {
  const Status grown = grow_for(blocks);
  std::vector<Result<Tier::Held>> results;
  results.reserve(blocks.size());  // The callbacks point into it.
  for (const NewBlock& block : blocks) {
    if (block.source != nullptr && block.source->erased()) {
      results.emplace_back(no_such_block(block.key));
      continue;
    }
    Result<Tier::Held>& held = results.emplace_back(
        blocks_.reserve(block.key, total_bytes(block.memory.extents), block.origin));
    if (!held.ok()) {
      held = grown.ok() ? held.error().within("the disk tier is full") : grown.error();
    } else if (held->must_fill()) {
      io.add(Direction::kWrite, held->extents(), block.memory,
             [this, &held, &block, indexing](const Status& status) {
               if (!status.ok()) return held->fail(status.error());
               held->publish(block.checksum);
               if (indexing == Indexing::kAsWritten) stale_.push_back(block.key);
             });
    }
    if (results.size() % kBlocksInAStep == 0) step(io, {});
  }
  while (!io.idle()) {
    // While the disk is busy anyway. A failure shows again in the caller's write.
    if (stale_.size() >= kBlocksInAStep) std::ignore = write_index({}, false);
    step(io);
  }
  for (Result<Tier::Held>& held : results) {
    if (!held.ok()) continue;
    if (const Status written = held->outcome().value(); !written.ok()) held = written.error();
  }
  return results;
}

void DiskTier::step(BlockIo& io, std::chrono::milliseconds time) {
  io.step(time, reading_ ? 1 : kWriteQueueBytes);
}

Status DiskTier::grow_for(std::span<const NewBlock> blocks) {
  uint64_t bytes = 0;
  for (const NewBlock& block : blocks) {
    if (!blocks_.contains(block.key)) bytes += round_up_to_page(total_bytes(block.memory.extents));
  }
  const uint64_t end = blocks_.with_space([&](Space& space) -> uint64_t {
    const uint64_t wanted = std::min(space.used_end() + bytes, blocks_.limit_bytes());
    return space.largest_hole() < bytes && wanted > space.end() ? wanted : 0;
  });
  if (end == 0) return {};
  KV_TRY(volume_->resize(end));
  blocks_.with_space([&](Space& space) { space.resize(end); });
  return {};
}

Status DiskTier::flush() {
  KV_ASSIGN(const auto turn, turn_.take());
  KV_TRY(sync_bytes());
  return write_index({}, true);
}

Status DiskTier::sync_bytes() {
  Status synced = volume_->sync();
  if (!synced.ok()) ++failed_syncs_;
  return synced;
}

Status DiskTier::write_index(std::span<const IndexChange> changes, bool sync) {
  std::vector<IndexChange> all;
  std::vector<Tier::Held> unreadable;
  {
    const std::lock_guard lock(mutex_);
    unreadable.swap(unreadable_);
  }
  for (const Tier::Held& block : unreadable) {
    stale_.push_back(block.key());
    const auto claim = claims_.find(block.key());
    if (claim == claims_.end() || !claim->second.pinned || !claim->second.block.erased()) continue;
    unpin(block.key());
    all.push_back(pin_entry(block.key(), false));
  }
  for (const Key& key : stale_) all.push_back(block_entry(key, blocks_.find_published(key)));
  all.insert(all.end(), changes.begin(), changes.end());
  KV_TRY(volume_->index().write(all, sync));
  stale_ = {};
  if (!changes.empty()) volume_->index().secure();
  return {};
}

Result<std::vector<bool>> DiskTier::remove(std::span<const Key> keys) {
  KV_ASSIGN(const auto turn, turn_.take());
  std::vector<bool> found;
  std::vector<Tier::Held> doomed;
  std::vector<IndexChange> changes;
  for (const Key& key : keys) {
    Tier::Held block = is_in_record(key) ? Tier::Held() : blocks_.find(key);
    found.push_back(static_cast<bool>(block));
    if (!block) continue;
    changes.push_back(block_entry(key, {}));
    if (claims_.contains(key)) changes.push_back(pin_entry(key, false));
    doomed.push_back(std::move(block));
  }
  if (doomed.empty()) return found;
  KV_TRY(write_index(changes, true));
  for (const Tier::Held& block : doomed) unpin(block.key());
  give_back(std::move(doomed));
  return found;
}

std::vector<Status> DiskTier::set_pinned(std::span<const Key> keys, bool pinned) {
  const auto turn = turn_.take();
  if (!turn.ok()) return {keys.size(), turn.error()};
  std::vector<Status> results;
  std::vector<Tier::Held> blocks;
  std::vector<IndexChange> changes;
  for (const Key& key : keys) {
    Tier::Held block = blocks_.find(key);
    results.push_back(block ? Status() : no_such_block(key));
    if (!block) continue;
    changes.push_back(block_entry(key, block));
    changes.push_back(pin_entry(key, pinned));
    blocks.push_back(std::move(block));
  }
  if (blocks.empty()) return results;
  Status durable = sync_bytes();
  if (durable.ok()) durable = write_index(changes, true);
  if (!durable.ok()) return {keys.size(), durable};

  for (Tier::Held& block : blocks) {
    if (!pinned) {
      unpin(block.key());
      continue;
    }
    const std::lock_guard lock(mutex_);
    if (block.erased()) continue;  // It turned out unreadable just now.
    Claim& claim = claims_[block.key()];
    claim.pinned = true;
    set_block(claim, std::move(block));
  }
  return results;
}

bool DiskTier::is_pinned(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto claim = claims_.find(key);
  return claim != claims_.end() && claim->second.pinned;
}

void DiskTier::unpin(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto claim = claims_.find(key);
  if (claim == claims_.end()) return;
  claim->second.pinned = false;
  if (claim->second.records > 0) return;
  set_block(claim->second, {});
  claims_.erase(claim);
}

void DiskTier::set_block(Claim& claim, Tier::Held block) {
  if (claim.block) claimed_bytes_ -= round_up_to_page(claim.block.bytes());
  claim.block = std::move(block);
  if (claim.block) claimed_bytes_ += round_up_to_page(claim.block.bytes());
}

void DiskTier::give_back(std::vector<Tier::Held> blocks) {
  std::vector<Extent> extents;
  for (const Tier::Held& block : blocks) {
    block.erase();
    forget_(block.key());
    extents.insert(extents.end(), block.extents().begin(), block.extents().end());
  }
  std::ranges::sort(extents, {}, &Extent::offset);
  for (size_t i = 0; i < extents.size();) {
    const uint64_t start = extents[i].offset;
    uint64_t end = start;
    for (; i < extents.size() && extents[i].offset <= end; ++i) end = end_of({&extents[i], 1});
    volume_->discard({start, end - start});
  }
  blocks.clear();
  trim();
}

void DiskTier::trim() {
  if (!may_trim_) return;
  const uint64_t end = blocks_.with_space([](Space& space) {
    space.resize(space.used_end());
    return space.end();
  });
  std::ignore = volume_->resize(end);  // The next start tries again.
}

void DiskTier::report(StoreStats& stats) const {
  stats.disk = blocks_.stats();
  const std::lock_guard lock(mutex_);
  stats.records = records_.size();
  stats.pinned_bytes = claimed_bytes_;
}

}  // namespace kvkeep
