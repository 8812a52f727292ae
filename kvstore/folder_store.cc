#include "kvstore/folder_store.h"

#include <algorithm>
#include <numeric>

#include "kvstore/disk/direct_writer.h"
#include "kvstore/disk/folder_volume.h"
#include "kvstore/disk/index_entries.h"

namespace kvkeep {
namespace {

constexpr uint64_t kNoLimit = uint64_t{1} << 50;

// Reads the blocks at `indexes` straight into their buffers.
void read_blocks(Volume& volume, std::span<const BlockGet> blocks, std::span<const size_t> indexes,
                 std::vector<Result<size_t>>& results) {
  BlockIo io(volume.make_queue({}), BlockIo::Padding::kNone);
  const auto start = [&](const BlockGet& block, Result<size_t>& result) -> Result<size_t> {
    KV_ASSIGN(const Placement placement, find_placement(volume.index(), block.key));
    const size_t bytes = total_bytes(placement.extents);
    KV_TRY(check_buffer_size(block.into.size(), bytes));
    io.add(Direction::kRead, placement.extents, {block.into.data(), {{0, bytes}}},
           [&block, &result, bytes, checksum = placement.checksum](const Status& status) {
             if (!status.ok()) {
               result = status.error();
             } else if (block_checksum(block.key, block.into.first(bytes)) != checksum) {
               result = damaged_block(block.key);
             }
           });
    return bytes;
  };
  for (const size_t i : indexes) results[i] = start(blocks[i], results[i]);
  io.finish();
}

Result<std::shared_ptr<DiskTier>> open_disk(const std::filesystem::path& folder) {
  KV_ASSIGN(auto volume, open_volume(folder, Writer::kCommand));
  KV_ASSIGN(auto disk, DiskTier::open(std::move(volume), kNoLimit, [](const Key&) {}));
  return disk;
}

class FolderStore final : public Store {
 public:
  explicit FolderStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Result<size_t> lookup(std::span<const Key> chain) override {
    KV_ASSIGN(const auto volume, snapshot());
    size_t count = 0;
    while (volume && count < chain.size() && find_placement(volume->index(), chain[count]).ok()) {
      ++count;
    }
    return count;
  }

  std::vector<Result<size_t>> get(std::span<const BlockGet> blocks) override {
    // A block that a writer frees while it is read looks damaged, until the index is read again.
    constexpr int kAttempts = 4;
    std::vector<Result<size_t>> results(blocks.size(), size_t{0});
    std::vector<size_t> open(blocks.size());
    std::iota(open.begin(), open.end(), 0);
    for (int attempt = 0; attempt < kAttempts && !open.empty(); ++attempt) {
      const Result<std::shared_ptr<Volume>> volume = snapshot();
      if (!volume.ok()) return std::vector<Result<size_t>>(blocks.size(), volume.error());
      if (*volume) {
        read_blocks(**volume, blocks, open, results);
      } else {
        for (const size_t i : open) results[i] = no_such_block(blocks[i].key);
      }
      std::erase_if(open, [&](size_t i) {
        return results[i].ok() || results[i].error().code != ErrorCode::kDamaged;
      });
    }
    const std::lock_guard lock(mutex_);
    for (const size_t i : open) damaged_.push_back(blocks[i].key);
    return results;
  }

  std::vector<Status> put(std::span<const BlockPut> blocks, Backlog backlog) override {
    std::vector<Status> results;
    std::vector<BlockPut> sound;
    for (const BlockPut& block : blocks) {
      if (results.emplace_back(check_block_size(block.bytes.size())).ok()) sound.push_back(block);
    }
    if (sound.empty()) return results;
    const auto disk =
        open_cache(backlog == Backlog::kWait ? Writer::kCommand : Writer::kHastyCommand);
    const std::vector<Status> written =
        disk.ok() ? put_on_disk(**disk, sound) : std::vector<Status>(sound.size(), disk.error());
    auto next = written.begin();
    for (Status& result : results) {
      if (result.ok()) result = *next++;
    }
    return results;
  }

  // Every put has synced already.
  Status flush() override { return {}; }

  Result<size_t> remove(std::span<const Key> keys) override {
    KV_ASSIGN(const bool any, has_any(keys));
    if (!any) return size_t{0};
    KV_ASSIGN(const auto disk, open_disk(folder_));
    KV_ASSIGN(const std::vector<bool> found, disk->remove(keys));
    return static_cast<size_t>(std::ranges::count(found, true));
  }

  std::vector<Status> set_pinned(std::span<const Key> keys, bool pinned) override {
    const Result<bool> any = has_any(keys);
    if (!any.ok()) return {keys.size(), any.error()};
    if (!*any) {
      std::vector<Status> misses;
      for (const Key& key : keys) misses.emplace_back(no_such_block(key));
      return misses;
    }
    const auto disk = open_disk(folder_);
    return disk.ok() ? (*disk)->set_pinned(keys, pinned)
                     : std::vector<Status>(keys.size(), disk.error());
  }

  Result<StoreStats> stats() override {
    StoreStats stats{.io_path = probe_io_path(folder_)};
    KV_ASSIGN(const auto volume, snapshot());
    if (!volume) return stats;
    KV_ASSIGN(const std::vector<Record> records, kvkeep::list_records(volume->index()));
    KV_ASSIGN(std::vector<Key> pinned, list_pins(volume->index()));
    for (const Record& record : records) {
      for (const BlockRef& block : record.blocks) pinned.push_back(block.key);
    }
    std::ranges::sort(pinned);
    stats.records = records.size();
    KV_TRY(scan_placements(volume->index(), [&](const Key& key, const Result<Placement>& place) {
      const uint64_t bytes = place.ok() ? round_up_to_page(total_bytes(place->extents)) : 0;
      ++stats.disk.blocks;
      stats.disk.used_bytes += bytes;
      if (std::ranges::binary_search(pinned, key)) stats.pinned_bytes += bytes;
    }));
    return stats;
  }

  Result<std::unique_ptr<RecordWriter>> begin_record(std::string_view name) override {
    if (is_served(folder_)) return owned_by_server(folder_);
    return make_record_writer(name, [this] { return open_disk(folder_); });
  }

  Result<Record> find_record(std::string_view name) override {
    KV_ASSIGN(const auto volume, snapshot());
    if (!volume) return no_such_record(name);
    return kvkeep::find_record(volume->index(), name);
  }

  Result<std::vector<Record>> list_records() override {
    KV_ASSIGN(const auto volume, snapshot());
    if (!volume) return std::vector<Record>();
    return kvkeep::list_records(volume->index());
  }

  Status remove_record(std::string_view name) override {
    KV_TRY(find_record(name));
    KV_ASSIGN(const auto disk, open_disk(folder_));
    return disk->remove_record(name);
  }

 private:
  // Null while there is no store.
  Result<std::shared_ptr<Volume>> snapshot() const {
    KV_ASSIGN(const bool exists, holds_store(folder_));
    if (!exists) return nullptr;
    return open_volume_snapshot(folder_);
  }

  Result<bool> has_any(std::span<const Key> keys) const {
    KV_ASSIGN(const auto volume, snapshot());
    return volume && std::ranges::any_of(keys, [&](const Key& key) {
             return find_placement(volume->index(), key).ok();
           });
  }

  // With the limit for cached blocks, and without those that get() found damaged, so that a put
  // can replace them.
  Result<std::unique_ptr<DiskTier>> open_cache(Writer writer) {
    KV_ASSIGN(auto volume, open_volume(folder_, writer));
    KV_ASSIGN(const std::vector<Record> records, kvkeep::list_records(volume->index()));
    uint64_t limit = kFolderCacheBytes;
    for (const Record& record : records) {
      for (const BlockRef& block : record.blocks) limit += round_up_to_page(block.bytes);
    }
    limit = std::max(limit, volume->size());
    KV_ASSIGN(auto disk, DiskTier::open(std::move(volume), limit, [](const Key&) {}));
    const std::lock_guard lock(mutex_);
    KV_TRY(disk->remove(std::exchange(damaged_, {})));
    return disk;
  }

  const std::filesystem::path folder_;
  std::mutex mutex_;
  std::vector<Key> damaged_;
};

}  // namespace

Result<std::unique_ptr<Store>> open_folder_store(const std::filesystem::path& folder) {
  KV_TRY(holds_store(folder));
  return std::make_unique<FolderStore>(folder);
}

Result<size_t> clear_folder_store(const std::filesystem::path& folder, bool pinned_too) {
  KV_ASSIGN(const bool exists, holds_store(folder));
  if (!exists) return size_t{0};
  KV_ASSIGN(const auto disk, open_disk(folder));
  std::vector<Key> keys = disk->blocks().keys();
  std::erase_if(keys, [&](const Key& key) { return !pinned_too && disk->is_pinned(key); });
  KV_ASSIGN(const std::vector<bool> found, disk->remove(keys));
  return static_cast<size_t>(std::ranges::count(found, true));
}

}  // namespace kvkeep
