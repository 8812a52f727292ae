// DiskTier's records.
#include <random>

#include "kvstore/disk/disk_tier.h"
#include "kvstore/disk/index_entries.h"
#include "kvstore/disk/posix.h"

namespace kvkeep {

Result<Record> DiskTier::find_record(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(name);
  if (found == records_.end()) return no_such_record(name);
  return found->second;
}

std::vector<Record> DiskTier::list_records() const {
  const std::lock_guard lock(mutex_);
  std::vector<Record> records;
  records.reserve(records_.size());
  for (const auto& [name, record] : records_) records.push_back(record);
  return records;
}

bool DiskTier::is_in_record(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto claim = claims_.find(key);
  return claim != claims_.end() && claim->second.records > 0;
}

DiskTier::Draft DiskTier::begin_record(std::string_view name) const {
  std::random_device random;
  return {{.name = std::string(name), .commit_id = uint64_t{random()} << 32 | random()},
          failed_syncs_};
}

Status DiskTier::add(Draft& draft, std::span<const NewBlock> blocks, BlockIo& io) {
  KV_ASSIGN(const auto turn, turn_.take());
  std::vector<Tier::Held> shared;  // So that the new blocks don't evict them.
  for (const NewBlock& block : blocks) {
    const uint64_t bytes = total_bytes(block.memory.extents);
    {
      const std::lock_guard lock(mutex_);
      ++claims_[block.key].records;
    }
    draft.record.blocks.push_back({block.key, bytes});
    Tier::Held stored = blocks_.find(block.key);
    if (!stored) continue;
    if (stored.checksum() == block.checksum && stored.bytes() == bytes) {
      KV_TRY(repair(stored, block, io));
      shared.push_back(std::move(stored));
    } else {  // Somebody put other bytes under this content's key.
      stored.erase();
      stale_.push_back(block.key);
    }
  }
  for (Result<Tier::Held>& written : write_bytes(blocks, io, Indexing::kAtCommit)) {
    KV_TRY(written);
    forget_(written->key());
    const std::lock_guard lock(mutex_);
    Claim& claim = claims_[written->key()];
    set_block(claim, *std::move(written));
  }
  return {};
}

Status DiskTier::repair(const Tier::Held& stored, const NewBlock& block, BlockIo& io) {
  KV_ASSIGN(const Mapping scratch, Mapping::create(round_up_to_page(stored.bytes())));
  Status status;
  const auto keep_status = [&](const Status& done) { status = done; };
  io.add(Direction::kRead, stored.extents(), {scratch.bytes().data(), {{0, stored.bytes()}}},
         keep_status);
  io.finish();
  if (status.ok() &&
      block_checksum(block.key, scratch.bytes().first(stored.bytes())) == block.checksum) {
    return {};
  }
  // After an I/O error the bytes may well be sound, and a torn write would spoil them.
  if (!status.ok() && status.error().code != ErrorCode::kDamaged) return status;
  io.add(Direction::kWrite, stored.extents(), block.memory, keep_status);
  io.finish();
  return status;
}

Status DiskTier::commit(Draft& draft) {
  KV_ASSIGN(const auto turn, turn_.take());
  KV_TRY(sync_bytes());
  // The kernel reports a lost write once, to whoever syncs first.
  if (failed_syncs_ != draft.failed_syncs_before) {
    return fail(ErrorCode::kIo, "the disk lost writes while '{}' was stored", draft.record.name);
  }
  // If this fails, a restart may find the record all the same. So its blocks stay claimed.
  Record record = std::exchange(draft.record, {});
  return replace_record(std::string(record.name), &record);
}

void DiskTier::abandon(Draft& draft) {
  if (draft.record.blocks.empty()) return;
  const std::lock_guard turn(turn_);
  for (const Key& key : claimed_only_by(draft.record.blocks)) stale_.push_back(key);
  unclaim(std::exchange(draft.record.blocks, {}));
}

Status DiskTier::remove_record(std::string_view name) {
  KV_ASSIGN(const auto turn, turn_.take());
  if (!records_.contains(name)) return no_such_record(name);
  return replace_record(std::string(name), nullptr);
}

Status DiskTier::replace_record(const std::string& name, Record* record) {
  const auto old = records_.find(name);
  const std::vector<BlockRef> old_blocks =
      old == records_.end() ? std::vector<BlockRef>() : old->second.blocks;
  std::vector<IndexChange> changes = {record_entry(name, record)};
  for (const Key& key : claimed_only_by(old_blocks)) changes.push_back(block_entry(key, {}));
  for (size_t i = 0; record != nullptr && i < record->blocks.size(); ++i) {
    const Key& key = record->blocks[i].key;
    changes.push_back(block_entry(key, claims_.at(key).block));
  }
  KV_TRY(write_index(changes, true));
  {
    const std::lock_guard lock(mutex_);
    records_.erase(name);
    if (record != nullptr) records_.emplace(name, std::move(*record));
  }
  unclaim(old_blocks);
  return {};
}

std::vector<Key> DiskTier::claimed_only_by(std::span<const BlockRef> blocks) const {
  std::unordered_map<Key, uint32_t, KeyHash> counts;
  std::vector<Key> keys;
  for (const BlockRef& block : blocks) {
    const Claim& claim = claims_.at(block.key);
    if (++counts[block.key] == claim.records && !claim.pinned) keys.push_back(block.key);
  }
  return keys;
}

void DiskTier::unclaim(std::span<const BlockRef> blocks) {
  std::vector<Tier::Held> freed;
  for (const BlockRef& block : blocks) {
    const std::lock_guard lock(mutex_);
    Claim& claim = claims_.at(block.key);
    if (--claim.records > 0 || claim.pinned) continue;
    if (Tier::Held stored = blocks_.find(block.key)) freed.push_back(std::move(stored));
    set_block(claim, {});
    claims_.erase(block.key);
  }
  give_back(std::move(freed));
}

}  // namespace kvkeep
