#include "kvstore/tiered_store.h"

#include <algorithm>

#include "kvstore/disk/direct_writer.h"
#include "kvstore/disk/folder_volume.h"
#include "kvstore/disk/index_entries.h"
#include "kvstore/memory/block_stream.h"
#include "kvstore/memory/page_transfers.h"
#include "kvstore/memory/prefetcher.h"

namespace kvkeep {
namespace {

// A lease with this much ends at a block that is still loading, so the client copies meanwhile.
constexpr uint64_t kWorthwhileLeaseBytes = uint64_t{8} << 20;

Status check_options(const TierOptions& options) {
  if (options.dram_bytes < kPageBytes || (options.device && options.hbm_bytes < kPageBytes)) {
    return fail(ErrorCode::kInvalid, "a pool needs at least {} bytes", kPageBytes);
  }
  if (!options.device && options.hbm_bytes > 0) {
    return fail(ErrorCode::kInvalid, "an HBM pool needs a GPU");
  }
  return {};
}

void rejoin(std::span<Origin> origins, RunCut cut) {
  if (origins.empty()) return;
  const auto first_run = origins.first(origins.front().run_blocks);
  const auto last_run = origins.last(origins.back().run_blocks);
  for (Origin& origin : first_run) origin.run_blocks += cut.blocks_before;
  for (Origin& origin : last_run) origin.run_blocks += cut.blocks_after;
  origins.front().starts_run = cut.blocks_before == 0;
}

Error no_device() { return fail(ErrorCode::kUnsupported, "this store has no HBM tier"); }

class Facade final : public TieredStore {
 public:
  explicit Facade(std::unique_ptr<Tiers> tiers)
      : owner_(std::move(tiers)), tiers_(*owner_), io_path_(tiers_.volume->io_path()) {}

  Result<size_t> lookup(std::span<const Key> chain) override {
    const size_t in_dram = tiers_.dram.count_leading(chain);
    size_t found = in_dram;
    for (size_t before = SIZE_MAX; found != before && found < chain.size();) {
      before = found;
      found += disk().count_leading(chain.subspan(found));
      if (tiers_.hbm) found += tiers_.hbm->blocks().count_leading(chain.subspan(found));
      found += tiers_.dram.count_leading(chain.subspan(found));
    }
    return finish_lookup(chain, in_dram, found);
  }

  PrefixHold hold(std::span<const Key> chain) override {
    tiers_.leases.expire();
    std::vector<Tier::Held> held;
    for (const Key& key : chain) {
      Tier::Held block = tiers_.disk->find_sparingly(key);
      if (!block) block = tiers_.dram.find_sparingly(key);
      if (!block && tiers_.hbm) block = tiers_.hbm->blocks().find_sparingly(key);
      if (!block) break;
      held.push_back(std::move(block));
    }
    const size_t in_dram = tiers_.dram.count_leading(chain.first(held.size()));
    const size_t blocks = finish_lookup(chain, in_dram, held.size());
    if (held.empty()) return {.blocks = blocks};
    return {tiers_.leases.open(std::move(held), tiers_.options.hold_time), blocks};
  }

  size_t recheck(std::span<const Key> keys) override {
    size_t dropped = 0;
    for (const Key& key : keys) {
      const Tier::Held block = tiers_.dram.find_published(key);
      if (block && block_checksum(key, pool().data(), block.extents()) != block.checksum()) {
        std::ignore = tiers_.drop_damaged(block);
        ++dropped;
      }
    }
    return dropped;
  }

  std::vector<Result<size_t>> get(std::span<const BlockGet> blocks) override {
    std::vector<Key> keys;
    for (const BlockGet& block : blocks) keys.push_back(block.key);
    BlockStream stream(tiers_, keys);
    std::vector<Result<size_t>> results;
    for (const BlockGet& block : blocks) {
      Result<size_t>& got = results.emplace_back(copy_next(stream, block.into));
      if (got.ok() || got.error().code != ErrorCode::kDamaged) continue;
      // The bad copy is gone now, and a slower tier may have a sound one.
      BlockStream again(tiers_, {&block.key, 1});
      if (const Result<size_t> second = copy_next(again, block.into); second.ok()) got = second;
    }
    return results;
  }

  Lease lease(std::span<const Key> keys) override {
    tiers_.leases.expire();
    BlockStream stream(tiers_, keys);
    Lease lease;
    std::vector<Tier::Held> held;
    for (uint64_t bytes = 0; !stream.done();) {
      const BlockStream::Next next = stream.poll();
      if ((bytes > 0 && (bytes >= tiers_.share_bytes() || next == BlockStream::Next::kNoRoom)) ||
          (bytes >= kWorthwhileLeaseBytes && next == BlockStream::Next::kLoading)) {
        break;
      }
      Result<Tier::Held> block = stream.take();
      if (!block.ok()) {
        lease.blocks.emplace_back(block.error());
        continue;
      }
      lease.blocks.emplace_back(LeasedBlock{
          block->bytes(), block->checksum(), {block->extents().begin(), block->extents().end()}});
      bytes += round_up_to_page(block->bytes());
      held.push_back(*std::move(block));
    }
    if (!held.empty()) lease.id = tiers_.leases.open(std::move(held), tiers_.options.lease_time);
    return lease;
  }

  void release(uint64_t lease_id) override { tiers_.leases.release(lease_id); }

  std::vector<Status> put(std::span<const BlockPut> blocks, Backlog backlog) override {
    std::vector<StagedPut> staged;
    for (const BlockPut& block : blocks) staged.push_back({block});
    return put_staged(staged, backlog, {}, {});
  }

  std::vector<Status> put_staged(std::span<const StagedPut> blocks, Backlog backlog, RunCut cut,
                                 const std::function<Status(size_t)>& prepare) override {
    tiers_.leases.expire();  // So that eviction may choose their blocks.
    std::vector<BlockPut> links;
    for (const StagedPut& staged : blocks) links.push_back(staged.block);
    std::vector<Origin> origins = origins_of(links);
    rejoin(origins, cut);
    std::vector<Tier::Held> earlier;  // So that a batch doesn't evict itself.
    uint64_t earlier_bytes = 0;
    const auto put_one = [&](const StagedPut& staged, const Origin& origin) -> Status {
      const auto& [key, bytes, link] = staged.block;
      KV_ASSIGN(Tier::Held block,
                tiers_.admit(key, bytes.size(), origin, backlog, [&] { earlier.clear(); }));
      if (!block) return {};
      const uint64_t checksum =
          copy_to_pool(key, bytes.data(), tiers_.memory().data(), block.extents());
      if (staged.checksum.value_or(checksum) != checksum) return damaged_block(key);
      tiers_.store(block, checksum, origin, backlog);
      earlier_bytes += round_up_to_page(bytes.size());
      if (earlier_bytes <= tiers_.share_bytes()) earlier.push_back(std::move(block));
      return {};
    };
    std::vector<Status> results;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const Status prepared = prepare ? prepare(i) : Status();
      results.push_back(prepared.ok() ? put_one(blocks[i], origins[i]) : prepared);
    }
    return results;
  }

  Status flush() override {
    if (tiers_.to_disk) KV_TRY(tiers_.to_disk->drain());
    if (tiers_.to_remote) KV_TRY(tiers_.to_remote->drain());
    return tiers_.disk->flush();
  }

  Result<size_t> remove(std::span<const Key> keys) override {
    // DRAM goes first, so that the backlog doesn't bring a block back.
    std::vector<bool> in_memory;
    for (const Key& key : keys)
      in_memory.push_back(!tiers_.disk->is_in_record(key) && tiers_.forget(key));
    KV_ASSIGN(const std::vector<bool> on_disk, tiers_.disk->remove(keys));
    std::vector<Key> removed;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (in_memory[i] || on_disk[i]) removed.push_back(keys[i]);
    }
    std::ranges::sort(removed);
    return static_cast<size_t>(std::unique(removed.begin(), removed.end()) - removed.begin());
  }

  Result<size_t> clear(bool pinned_too) override {
    size_t removed = 0;
    // A block that reaches the disk meanwhile is found there.
    for (Tier* tier : {&tiers_.dram, tiers_.hbm ? &tiers_.hbm->blocks() : nullptr, &disk()}) {
      std::vector<Key> keys = tier != nullptr ? tier->keys() : std::vector<Key>();
      std::erase_if(keys,
                    [&](const Key& key) { return !pinned_too && tiers_.disk->is_pinned(key); });
      constexpr size_t kBatchKeys = 16384;  // Bounds memory, and the wait of other writes.
      for (size_t first = 0; first < keys.size(); first += kBatchKeys) {
        const size_t batch = std::min(kBatchKeys, keys.size() - first);
        KV_ASSIGN(const size_t count, remove(std::span(keys).subspan(first, batch)));
        removed += count;
      }
    }
    return removed;
  }

  std::vector<Status> set_pinned(std::span<const Key> keys, bool pinned) override {
    std::vector<Status> results(keys.size());
    std::vector<Tier::Held> on_disk;  // So that writing the others doesn't evict them.
    std::vector<WriteBehind::Item> unwritten;
    std::vector<size_t> unwritten_indexes;
    for (size_t i = 0; pinned && i < keys.size(); ++i) {
      if (Tier::Held stored = disk().find_published(keys[i])) {
        on_disk.push_back(std::move(stored));
      } else if (Tier::Held block = tiers_.dram.find_published(keys[i])) {
        const Origin origin{.parent_id = block.parent_id()};
        unwritten.push_back({std::move(block), origin});
        unwritten_indexes.push_back(i);
      }
    }
    if (!unwritten.empty()) {
      BlockIo io(tiers_.volume->make_queue({}), BlockIo::Padding::kToPage);
      const std::vector<Status> written = tiers_.write_to_disk(unwritten, io);
      for (size_t i = 0; i < written.size(); ++i) results[unwritten_indexes[i]] = written[i];
    }
    const std::vector<Status> changed = tiers_.disk->set_pinned(keys, pinned);
    for (size_t i = 0; i < keys.size(); ++i) {
      const bool never_pinned = !pinned && !changed[i].ok() &&
                                changed[i].error().code == ErrorCode::kNotFound &&
                                tiers_.dram.contains(keys[i]);
      if (changed[i].ok() || (results[i].ok() && !never_pinned)) results[i] = changed[i];
    }
    return results;
  }

  Result<StoreStats> stats() override {
    const Tiers::Counts& counts = tiers_.counts;
    StoreStats stats{.dram = tiers_.dram.stats(),
                     .remote_hits = counts.remote_hits,
                     .misses = counts.misses,
                     .lookup_blocks = counts.lookup_blocks,
                     .lookup_hits = counts.lookup_hits,
                     .puts = counts.puts,
                     .damaged_blocks = counts.damaged_blocks,
                     .io_errors = counts.io_errors,
                     .io_path = io_path_};
    if (tiers_.hbm) stats.hbm = tiers_.hbm->blocks().stats();
    tiers_.disk->report(stats);
    tiers_.leases.report(stats);
    stats.hbm.hits = counts.hbm_hits;
    stats.dram.hits = counts.dram_hits;
    stats.disk.hits = counts.disk_hits;
    if (tiers_.to_disk) {
      stats.dropped_writes = tiers_.to_disk->dropped_blocks();
      stats.backlog_bytes = tiers_.to_disk->backlog_bytes();
    }
    return stats;
  }

  Result<std::unique_ptr<RecordWriter>> begin_record(std::string_view name) override {
    tiers_.leases.expire();
    return make_record_writer(name, [this] { return tiers_.disk; });
  }
  Result<Record> find_record(std::string_view name) override {
    return tiers_.disk->find_record(name);
  }
  Result<std::vector<Record>> list_records() override { return tiers_.disk->list_records(); }
  Status remove_record(std::string_view name) override { return tiers_.disk->remove_record(name); }

  int pool_descriptor() const override { return tiers_.pool.descriptor.number(); }
  std::span<const std::byte> pool() const override { return tiers_.memory(); }

  std::shared_ptr<const std::atomic<uint64_t>> write_progress() const override {
    return tiers_.written_batches;
  }

  void drop_memory_tiers() override {
    const auto on_disk = [&](const Key& key) { return disk().contains(key); };
    tiers_.dram.erase_idle(on_disk);
    if (tiers_.hbm) tiers_.hbm->blocks().erase_idle(on_disk);
  }

  Result<EngineMemory> map_engine(std::span<const IpcHandle> allocations) override {
    if (!tiers_.hbm) return no_device();
    std::vector<DeviceRegion> regions;
    for (const IpcHandle& handle : allocations) {
      KV_ASSIGN(regions.emplace_back(), tiers_.hbm->device().open(handle));
    }
    return EngineMemory(std::move(regions));
  }

  std::vector<Status> get_pages(const EngineMemory& engine,
                                std::span<const PagedBlock> blocks) override {
    if (!tiers_.hbm) return {blocks.size(), no_device()};
    return load_pages(tiers_, engine, blocks);
  }

  std::vector<Status> put_pages(const EngineMemory& engine, std::span<const PagedBlock> blocks,
                                Backlog backlog) override {
    if (!tiers_.hbm) return {blocks.size(), no_device()};
    return save_pages(tiers_, engine, blocks, backlog);
  }

 private:
  Tier& disk() { return tiers_.disk->blocks(); }

  // The first `found` keys are in the local tiers, and the first `in_dram` of them in DRAM.
  size_t finish_lookup(std::span<const Key> chain, size_t in_dram, size_t found) {
    if (found > in_dram) prefetcher_.add(chain.subspan(in_dram, found - in_dram), in_dram);
    if (tiers_.options.remote && found < chain.size()) {
      found += tiers_.options.remote->lookup(chain.subspan(found));
    }
    tiers_.counts.lookup_blocks += chain.size();
    tiers_.counts.lookup_hits += found;
    return found;
  }

  Result<size_t> copy_next(BlockStream& stream, std::span<std::byte> into) {
    KV_ASSIGN(const Tier::Held block, stream.take());
    KV_TRY(check_buffer_size(into.size(), block.bytes()));
    if (copy_from_pool(block.key(), pool().data(), block.extents(), into.data()) !=
        block.checksum()) {
      return tiers_.drop_damaged(block);
    }
    return block.bytes();
  }

  const std::unique_ptr<Tiers> owner_;
  Tiers& tiers_;
  const std::string io_path_;
  Prefetcher prefetcher_{tiers_};
};

}  // namespace

Result<std::unique_ptr<TieredStore>> TieredStore::open(const std::filesystem::path& folder,
                                                       TierOptions options) {
  KV_TRY(check_options(options));
  KV_ASSIGN(auto volume, open_volume(folder, Writer::kServer));
  return open(std::move(volume), std::move(options));
}

Result<std::unique_ptr<TieredStore>> TieredStore::open(std::shared_ptr<Volume> volume,
                                                       TierOptions options) {
  KV_TRY(check_options(options));
  KV_ASSIGN(auto tiers, Tiers::open(std::move(volume), std::move(options)));
  return std::make_unique<Facade>(std::move(tiers));
}

}  // namespace kvkeep
