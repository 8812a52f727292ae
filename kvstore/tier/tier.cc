#include "kvstore/tier/tier.h"

#include <algorithm>
#include <array>

namespace kvkeep {
namespace {

uint64_t footprint(std::span<const Extent> extents) {
  return round_up_to_page(total_bytes(extents));
}

}  // namespace

std::vector<Origin> origins_of(std::span<const BlockPut> blocks) {
  std::vector<Origin> origins;
  for (size_t start = 0, end = 1; start < blocks.size(); start = end++) {
    while (end < blocks.size() && blocks[end].link.parent == blocks[end - 1].key) ++end;
    for (size_t i = start; i < end; ++i) {
      origins.push_back({.parent_id = key_id(blocks[i].link.parent),
                         .run_blocks = static_cast<uint32_t>(end - start),
                         .starts_run = i == start,
                         .partial = blocks[i].link.partial});
    }
  }
  return origins;
}

Tier::Held::~Held() {
  if (block_ == nullptr) return;
  const std::lock_guard lock(tier_->mutex_);
  if (must_fill_) tier_->fail(*block_, {ErrorCode::kNotFound, "the block was not stored"});
  tier_->drop_hold(*block_);
  if (block_->holds > 0) return;
  ++tier_->releases_;
  tier_->released_.notify_all();
}

void Tier::Held::swap(Held& other) noexcept {
  std::swap(tier_, other.tier_);
  std::swap(block_, other.block_);
  std::swap(must_fill_, other.must_fill_);
}

Tier::Held Tier::Held::share() const {
  const std::lock_guard lock(tier_->mutex_);
  return tier_->hold(*block_);
}

void Tier::Held::publish(uint64_t checksum) {
  KV_CHECK(std::exchange(must_fill_, false));
  const std::lock_guard lock(tier_->mutex_);
  if (block_->state != State::kFilling) return;
  block_->checksum = checksum;
  block_->state = State::kPublished;
  tier_->filled_.notify_all();
}

void Tier::Held::fail(const Error& error) const {
  const std::lock_guard lock(tier_->mutex_);
  tier_->fail(*block_, error);
}

std::optional<Status> Tier::Held::outcome(std::chrono::nanoseconds time) const {
  if (published()) return Status();
  std::unique_lock lock(tier_->mutex_);
  const auto ended = [&] { return block_->state != State::kFilling; };
  if (time.count() > 0) tier_->filled_.wait_for(lock, time, ended);
  if (!ended()) return std::nullopt;
  return block_->state == State::kPublished ? Status() : tier_->failures_.at(block_->slot);
}

void Tier::Held::erase() const {
  const std::lock_guard lock(tier_->mutex_);
  tier_->unlist(*block_);
}

bool Tier::Held::erased() const {
  const std::lock_guard lock(tier_->mutex_);
  return !block_->listed;
}

Tier::Tier(Rules rules, uint64_t end) : rules_(std::move(rules)) { space_.resize(end); }

Tier::Held Tier::find(const Key& key) {
  const uint64_t id = key_id(key);
  const std::lock_guard lock(mutex_);
  Block* block = locate(key, id);
  return block != nullptr ? hold(*block) : Held();
}

Tier::Held Tier::find_published(const Key& key) {
  Held block = find(key);
  return block && block.published() ? std::move(block) : Held();
}

Tier::Held Tier::find_sparingly(const Key& key, uint64_t kept_bytes) {
  const uint64_t id = key_id(key);
  const std::lock_guard lock(mutex_);
  Block* block = locate(key, id);
  if (block == nullptr || block->state != State::kPublished) return {};
  const uint64_t spared = (rules_.limit_bytes - std::min(kept_bytes, rules_.limit_bytes)) / 4;
  const bool fits = held_bytes_ + footprint(block->extents()) + spared <= rules_.limit_bytes;
  return fits || block->holds > 0 ? hold(*block) : Held();
}

std::vector<Key> Tier::keys() const {
  std::vector<Key> keys;
  const std::lock_guard lock(mutex_);
  for (const Block& block : blocks_) {
    if (block.listed) keys.push_back(block.key);
  }
  return keys;
}

Tier::Use Tier::note_use(const Key& key) {
  const uint64_t id = key_id(key);
  const std::lock_guard lock(mutex_);
  Block* block = locate(key, id);
  if (block == nullptr) return Use::kAbsent;
  return evictor_.note_use(block->slot, id) ? Use::kPrefetched : Use::kResident;
}

size_t Tier::count_leading(std::span<const Key> keys) const {
  // In a large table each probe misses the processor's cache, so a group's misses overlap.
  constexpr size_t kGroup = 32;
  const std::lock_guard lock(mutex_);
  for (size_t start = 0; start < keys.size(); start += kGroup) {
    const size_t count = std::min(kGroup, keys.size() - start);
    std::array<uint64_t, kGroup> ids;
    for (size_t i = 0; i < count; ++i) map_.prefetch(ids[i] = key_id(keys[start + i]));
    for (size_t i = 0; i < count; ++i) {
      const Slot likely = map_.find(ids[i], [](Slot /*slot*/) { return true; });
      if (likely == kNoSlot) break;
      __builtin_prefetch(&blocks_[likely].key);
      __builtin_prefetch(&blocks_[likely].state);
    }
    for (size_t i = 0; i < count; ++i) {
      const Block* block = locate(keys[start + i], ids[i]);
      if (block == nullptr || block->state != State::kPublished) return start + i;
    }
  }
  return keys.size();
}

Result<Tier::Held> Tier::reserve(const Key& key, uint64_t bytes, const Origin& origin) {
  const std::lock_guard lock(mutex_);
  if (Block* block = locate(key, key_id(key))) return hold(*block);

  // The parent is a tail until this block is listed, and must not make room for its own child.
  const Slot parent = slot_of(origin.parent_id);
  const bool guard_parent = parent != kNoSlot && blocks_[parent].holds == 0;
  if (guard_parent) add_hold(blocks_[parent]);
  bool fits = make_room(round_up_to_page(bytes), !(rules_.last && parent != kNoSlot));
  if (guard_parent) drop_hold(blocks_[parent]);
  if (!fits && guard_parent && !rules_.last) fits = make_room(round_up_to_page(bytes), true);
  if (!fits) {
    return kvkeep::fail(ErrorCode::kExhausted,
                        "no room for {} bytes: {} of {} are pinned or in use", bytes, held_bytes_,
                        std::min(rules_.limit_bytes, space_.end()));
  }
  Held held = hold(list(key, space_.allocate(bytes), slot_of(origin.parent_id), origin));
  held.must_fill_ = true;
  return held;
}

void Tier::wait_for_release(uint64_t seen, std::chrono::nanoseconds time) {
  std::unique_lock lock(mutex_);
  released_.wait_for(lock, time, [&] { return releases_ > seen; });
}

bool Tier::erase(const Key& key) {
  const std::lock_guard lock(mutex_);
  Block* block = locate(key, key_id(key));
  if (block != nullptr) unlist(*block);
  return block != nullptr;
}

void Tier::erase_idle(const std::function<bool(const Key&)>& which) {
  const std::lock_guard lock(mutex_);
  for (Block& block : blocks_) {
    if (block.listed && block.holds == 0 && which(block.key)) unlist(block);
  }
}

Tier::Held Tier::restore(const Key& key, const Placement& placement) {
  const std::lock_guard lock(mutex_);
  if (locate(key, key_id(key)) != nullptr) return {};
  for (size_t i = 0; i < placement.extents.size(); ++i) {
    if (space_.claim(placement.extents[i])) continue;
    while (i > 0) space_.release(placement.extents[--i]);
    return {};
  }
  Block& block = list(key, placement.extents, kNoSlot, {.parent_id = placement.parent_id});
  block.checksum = placement.checksum;
  block.state = State::kPublished;
  return hold(block);
}

void Tier::finish_restoring() {
  const std::lock_guard lock(mutex_);
  for (const Block& block : blocks_) {
    const Slot parent = block.listed ? slot_of(block.parent_id) : kNoSlot;
    if (parent != kNoSlot && parent != block.slot) evictor_.link(block.slot, parent);
  }
  while (used_bytes_ > rules_.limit_bytes &&
         (evict(evictor_.pick_tail()) || evict(evictor_.pick_other()))) {
  }
}

TierStats Tier::stats() const {
  const std::lock_guard lock(mutex_);
  return {.limit_bytes = rules_.limit_bytes,
          .used_bytes = used_bytes_,
          .blocks = map_.size(),
          .evictions = evictions_};
}

Tier::Block* Tier::locate(const Key& key, uint64_t id) const {
  const Slot slot = map_.find(id, [&](Slot found) { return blocks_[found].key == key; });
  return slot == kNoSlot ? nullptr : &blocks_[slot];
}

Slot Tier::slot_of(uint64_t id) const {
  return map_.find(id, [&](Slot found) { return key_id(blocks_[found].key) == id; });
}

Tier::Held Tier::hold(Block& block) {
  add_hold(block);
  return {this, &block};
}

void Tier::add_hold(Block& block) {
  if (block.holds++ > 0) return;
  held_bytes_ += footprint(block.extents());
  evictor_.set_held(block.slot, true);
}

void Tier::drop_hold(Block& block) {
  if (--block.holds > 0) return;
  held_bytes_ -= footprint(block.extents());
  if (block.listed) {
    evictor_.set_held(block.slot, false);
  } else {
    free(block);
  }
}

Tier::Block& Tier::list(const Key& key, std::vector<Extent> extents, Slot parent,
                        const Origin& origin) {
  if (free_slots_.empty()) {
    free_slots_.push_back(blocks_.size());
    blocks_.emplace_back();
  }
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  used_bytes_ += footprint(extents);
  Block& block = blocks_[slot];
  block.key = key;
  block.state = State::kFilling;
  block.listed = true;
  block.slot = slot;
  block.parent_id = origin.parent_id;
  block.only = extents[0];
  if (extents.size() > 1) block.spread = std::make_unique<std::vector<Extent>>(std::move(extents));
  const uint64_t id = key_id(key);
  map_.insert(id, slot);
  evictor_.add(slot, id, parent, origin);
  return block;
}

void Tier::unlist(Block& block) {
  if (!std::exchange(block.listed, false)) return;
  map_.erase(key_id(block.key), block.slot);
  evictor_.remove(block.slot);
  if (block.holds == 0) free(block);
}

void Tier::free(Block& block) {
  for (const Extent& extent : block.extents()) space_.release(extent);
  used_bytes_ -= footprint(block.extents());
  if (block.state == State::kFailed) failures_.erase(block.slot);
  block.spread.reset();
  free_slots_.push_back(block.slot);
}

void Tier::fail(Block& block, const Error& error) {
  if (block.state != State::kFilling) return;
  block.state = State::kFailed;
  failures_.emplace(block.slot, error);
  unlist(block);
  filled_.notify_all();
}

bool Tier::make_room(uint64_t bytes, bool may_break_chains) {
  if (held_bytes_ + bytes > rules_.limit_bytes || bytes > space_.end()) return false;
  while (used_bytes_ + bytes > rules_.limit_bytes ||
         (rules_.contiguous ? space_.largest_hole() : space_.free_bytes()) < bytes) {
    if (!evict(evictor_.pick_tail()) && !(may_break_chains && evict(evictor_.pick_other()))) {
      return false;
    }
  }
  // With no slack, holes never meet and merge, and blocks of mixed sizes end up in ever more
  // pieces.
  while (space_.largest_hole() < bytes && space_.free_bytes() < bytes + space_.end() / 32 &&
         evict(evictor_.pick_tail())) {
  }
  return true;
}

bool Tier::evict(std::optional<Slot> victim) {
  if (!victim) return false;
  if (rules_.on_eviction) rules_.on_eviction(blocks_[*victim].key);
  unlist(blocks_[*victim]);
  ++evictions_;
  return true;
}

}  // namespace kvkeep
