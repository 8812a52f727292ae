#include "kvstore/memory/tiers.h"

#include <algorithm>

#include "kvstore/disk/index_entries.h"

namespace kvkeep {
namespace {

void write_to_remote(RemoteTier& remote, std::span<const std::byte> pool,
                     std::span<const WriteBehind::Item> items) {
  std::vector<RemoteBlock> blocks;
  for (const auto& [block, origin] : items) {
    RemoteBlock& sent = blocks.emplace_back(RemoteBlock{block.key(), block.checksum()});
    for (const auto& [offset, bytes] : block.extents()) {
      sent.parts.push_back(pool.subspan(offset, bytes));
    }
  }
  remote.store(blocks);
}

}  // namespace

Tiers::Tiers(std::shared_ptr<Volume> volume, TierOptions options, DramPool pool)
    : volume(std::move(volume)),
      options(std::move(options)),
      pool(std::move(pool)),
      dram({.limit_bytes = memory().size(), .last = this->options.disk_bytes < kPageBytes},
           memory().size()),
      leases(*this->volume) {}

Result<std::unique_ptr<Tiers>> Tiers::open(std::shared_ptr<Volume> volume, TierOptions options) {
  KV_ASSIGN(DramPool pool, DramPool::create(round_down_to_page(options.dram_bytes)));
  auto made = std::make_unique<Tiers>(std::move(volume), std::move(options), std::move(pool));
  Tiers& tiers = *made;
  const std::chrono::milliseconds deadline = tiers.options.write_deadline;
  if (tiers.options.device) {
    KV_ASSIGN(tiers.hbm,
              DevicePool::create(tiers.options.device, round_down_to_page(tiers.options.hbm_bytes),
                                 tiers.memory()));
  }
  KV_ASSIGN(tiers.disk, DiskTier::open(
                            tiers.volume, tiers.options.disk_bytes,
                            [&tiers](const Key& key) { tiers.forget(key); }, deadline));
  tiers.reader.emplace(*tiers.disk, tiers.memory(),
                       [&tiers](const Error& error) { tiers.count_failure(error); });
  if (tiers.options.disk_bytes >= kPageBytes) {
    const auto io = std::make_shared<BlockIo>(tiers.volume->make_queue(tiers.memory()),
                                              BlockIo::Padding::kToPage);
    tiers.to_disk.emplace(tiers.dram, 2 * tiers.share_bytes(), deadline, [&tiers, io](auto items) {
      return items.size() - std::ranges::count_if(tiers.write_to_disk(items, *io), &Status::ok);
    });
  }
  if (tiers.options.remote) {
    tiers.to_remote.emplace(tiers.dram, 0, deadline, [&tiers](auto items) {
      write_to_remote(*tiers.options.remote, tiers.memory(), items);
      ++*tiers.written_batches;
      return size_t{0};
    });
  }
  return made;
}

bool Tiers::persist(const std::function<bool(std::chrono::nanoseconds)>& attempt) const {
  // No attempt counts for more than two slices, so a process that was stopped gives up nothing.
  const std::chrono::nanoseconds deadline = options.read_deadline;
  const std::chrono::nanoseconds slice = deadline / 16;
  for (std::chrono::nanoseconds waited{}; waited < deadline;) {
    const auto start = volume->now();
    if (attempt(slice)) return true;
    waited += std::min(volume->now() - start, 2 * slice);
  }
  return attempt({});
}

Result<Tier::Held> Tiers::reserve(Tier& tier, const Key& key, uint64_t bytes, const Origin& origin,
                                  bool wait) {
  if (bytes > tier.limit_bytes()) {
    return fail(ErrorCode::kExhausted, "a block of {} bytes is larger than the {} pool of {}",
                bytes, &tier == &dram ? "DRAM" : "HBM", tier.limit_bytes());
  }
  Result<Tier::Held> held = tier.reserve(key, bytes, origin);
  if (held.ok()) return held;
  persist([&](std::chrono::nanoseconds time) {
    const uint64_t releases = tier.releases();
    leases.expire();
    held = tier.reserve(key, bytes, origin);
    if (held.ok() || !wait) return true;
    tier.wait_for_release(releases, time);
    return false;
  });
  return held;
}

Result<Tier::Held> Tiers::admit(const Key& key, uint64_t bytes, const Origin& origin,
                                Backlog backlog, const std::function<void()>& unblock) {
  KV_TRY(check_block_size(bytes));
  if (disk->blocks().contains(key)) return Tier::Held();
  const bool wait = backlog == Backlog::kWait;
  if (wait && to_disk) KV_TRY(to_disk->wait_for_room(bytes));
  Result<Tier::Held> held = dram.reserve(key, bytes, origin);
  if (!held.ok()) {
    unblock();
    if (wait && to_disk) KV_TRY(to_disk->drain());
    held = reserve(dram, key, bytes, origin, wait);
  }
  if (!held.ok() || held->must_fill()) return held;
  // Its first write may have been dropped, or evicted from the disk since.
  if (to_disk && held->published()) to_disk->add(*held, origin, backlog);
  return Tier::Held();
}

void Tiers::store(Tier::Held& block, uint64_t checksum, const Origin& origin, Backlog backlog) {
  block.publish(checksum);
  ++counts.puts;
  if (to_disk) to_disk->add(block, origin, backlog);
  if (to_remote) to_remote->add(block, origin, Backlog::kDrop);
}

std::vector<Status> Tiers::write_to_disk(std::span<const WriteBehind::Item> items, BlockIo& io) {
  leases.expire();  // The disk may need the room of a hold.
  std::vector<NewBlock> blocks;
  for (const auto& [block, origin] : items) {
    blocks.push_back({block.key(), block.checksum(), origin, place_in(memory(), block), &block});
  }
  std::vector<Status> results = disk->write(blocks, io);
  if (std::ranges::any_of(results, &Status::ok)) ++*written_batches;
  for (const Status& result : results) {
    if (!result.ok()) count_failure(result.error());
  }
  return results;
}

Error Tiers::drop_damaged(const Tier::Held& block) {
  block.erase();
  ++counts.damaged_blocks;
  return damaged_block(block.key());
}

bool Tiers::forget(const Key& key) {
  const bool in_dram = dram.erase(key);
  return (hbm && hbm->blocks().erase(key)) || in_dram;
}

void Tiers::count_failure(const Error& error) {
  if (error.code == ErrorCode::kDamaged) ++counts.damaged_blocks;
  if (error.code == ErrorCode::kIo) ++counts.io_errors;
}

}  // namespace kvkeep
