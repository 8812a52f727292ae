// Which blocks a tier has, and where. HBM, DRAM and disk each keep their books in a Tier; it never
// touches a block's bytes.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "kvstore/store.h"
#include "kvstore/tier/evictor.h"
#include "kvstore/tier/slot_map.h"
#include "kvstore/tier/space.h"

namespace kvkeep {

// Where a block lies, and what proves it.
struct Placement {
  uint64_t checksum = 0;
  uint64_t parent_id = 0;
  std::vector<Extent> extents;
};

// The origins of a batch of new blocks, each given by its key and link.
std::vector<Origin> origins_of(std::span<const BlockPut> blocks);

// A block is reserved, filled by its reserver, and then published. Thread-safe.
class Tier {
  struct Block;

 public:
  struct Rules {
    uint64_t limit_bytes = 0;
    // Every block lies in one extent, at the price of more evictions.
    bool contiguous = false;
    // No tier is below, so a chain longer than this one keeps its head rather than its tail.
    bool last = false;
    // Called with the tier locked.
    std::function<void(const Key&)> on_eviction;
  };

  // While one exists its block is not evicted, and its place is not reused even if it is erased.
  // Dropping the one that reserved a block, unpublished, erases the block.
  class Held {
   public:
    Held() = default;
    Held(Held&& other) noexcept { swap(other); }
    Held& operator=(Held other) noexcept {
      swap(other);
      return *this;
    }
    ~Held();

    explicit operator bool() const { return block_ != nullptr; }
    // Another hold, without the duty to fill.
    Held share() const;

    const Key& key() const { return block_->key; }
    uint64_t parent_id() const { return block_->parent_id; }
    std::span<const Extent> extents() const { return block_->extents(); }
    uint64_t bytes() const { return total_bytes(extents()); }
    // Only once published.
    uint64_t checksum() const { return block_->checksum; }

    bool published() const { return block_->state == State::kPublished; }
    bool must_fill() const { return must_fill_; }
    void publish(uint64_t checksum);
    // Erases a block that is not published yet; those who wait for it get `error`.
    void fail(const Error& error) const;
    // Nothing while the block is being filled, after waiting up to `time` for that to end.
    std::optional<Status> outcome(std::chrono::nanoseconds time = {}) const;

    void erase() const;
    bool erased() const;

   private:
    friend class Tier;
    Held(Tier* tier, Block* block) : tier_(tier), block_(block) {}
    void swap(Held& other) noexcept;

    Tier* tier_ = nullptr;
    Block* block_ = nullptr;
    bool must_fill_ = false;
  };

  // Blocks may lie in [0, end).
  Tier(Rules rules, uint64_t end);

  // The block, which may still be being filled, or nothing.
  Held find(const Key& key);
  Held find_published(const Key& key);
  // Nothing, too, if this hold would leave less than a quarter of the tier unheld. `kept_bytes` are
  // held for good, and don't count as part of it.
  Held find_sparingly(const Key& key, uint64_t kept_bytes = 0);
  std::vector<Key> keys() const;
  // Tells eviction of a get, and answers how the tier had the block.
  enum class Use { kAbsent, kResident, kPrefetched };
  Use note_use(const Key& key);
  // How many leading keys are published.
  size_t count_leading(std::span<const Key> keys) const;
  bool contains(const Key& key) const { return count_leading({&key, 1}) == 1; }

  // The block of that key if there is one, or else a place to fill, evicting others for it.
  // kExhausted if too much is held.
  Result<Held> reserve(const Key& key, uint64_t bytes, const Origin& origin);
  // Waits up to `time` for releases(), a count of blocks whose last hold ended, to pass `seen`.
  void wait_for_release(uint64_t seen, std::chrono::nanoseconds time);
  uint64_t releases() const { return releases_; }
  bool erase(const Key& key);
  // Erases the blocks that are not held and that `which`, called with the tier locked, accepts.
  void erase_idle(const std::function<bool(const Key&)>& which);

  // At start-up: takes a block that is in place already, unless the place or the key is taken.
  Held restore(const Key& key, const Placement& placement);
  // Ends the restoring: links the chains, and evicts down to the limit.
  void finish_restoring();

  // Runs `action` on the space with the tier locked. It may resize, and must not allocate.
  template <class Action>
  auto with_space(const Action& action) {
    const std::lock_guard lock(mutex_);
    return action(space_);
  }

  uint64_t limit_bytes() const { return rules_.limit_bytes; }
  // Without the hits.
  TierStats stats() const;

 private:
  enum class State : uint8_t { kFilling, kPublished, kFailed };

  struct Block {
    std::span<const Extent> extents() const { return spread ? *spread : std::span(&only, 1); }

    Key key{};
    std::atomic<State> state = State::kFilling;
    bool listed = false;  // In the map: neither erased nor a free slot.
    Slot slot = 0;
    uint32_t holds = 0;
    uint64_t checksum = 0;
    uint64_t parent_id = 0;
    Extent only;
    std::unique_ptr<const std::vector<Extent>> spread;
  };

  // These need the lock.
  Block* locate(const Key& key, uint64_t id) const;
  Slot slot_of(uint64_t id) const;
  Held hold(Block& block);
  void add_hold(Block& block);
  void drop_hold(Block& block);
  Block& list(const Key& key, std::vector<Extent> extents, Slot parent, const Origin& origin);
  void unlist(Block& block);
  void free(Block& block);
  void fail(Block& block, const Error& error);
  bool make_room(uint64_t bytes, bool may_break_chains);
  bool evict(std::optional<Slot> victim);

  const Rules rules_;
  mutable std::mutex mutex_;
  std::condition_variable filled_, released_;
  Space space_;
  SlotMap map_;
  Evictor evictor_;
  mutable std::deque<Block> blocks_;  // By slot. They never move.
  std::vector<Slot> free_slots_;
  std::unordered_map<Slot, Error> failures_;
  uint64_t used_bytes_ = 0;
  uint64_t held_bytes_ = 0;
  uint64_t evictions_ = 0;
  std::atomic<uint64_t> releases_ = 0;
};

}  // namespace kvkeep
