#include "service/handlers.h"

namespace kvkeep {
namespace {

void describe(const Lease& lease, v1::Found& found) {
  for (const Result<LeasedBlock>& block : lease.blocks) {
    if (!block.ok()) add_failure(*found.mutable_failures(), found.sizes_size(), block.error());
    found.add_sizes(block.ok() ? block->bytes : 0);
    found.add_checksums(block.ok() ? block->checksum : 0);
  }
}

bool send(const Lease& lease, Bytes pool, Stream<v1::Empty, v1::GetResponse>& stream) {
  v1::GetResponse announcement;
  describe(lease, *announcement.mutable_found());
  if (!stream.write(announcement)) return false;
  DataWriter data(stream);
  for (const Result<LeasedBlock>& block : lease.blocks) {
    if (!block.ok()) continue;
    for (const Extent& extent : block->extents) {
      if (!data.write(pool.subspan(extent.offset, extent.bytes))) return false;
    }
  }
  return data.finish();
}

std::vector<StagedPut> pair_up(std::span<const AnnouncedBlock> blocks,
                               std::span<const Bytes> bytes) {
  std::vector<StagedPut> puts;
  for (size_t i = 0; i < bytes.size(); ++i) {
    puts.push_back({{blocks[i].key, bytes[i], blocks[i].link}, blocks[i].checksum});
  }
  return puts;
}

}  // namespace

Status Handlers::lookup(const v1::Keys& request, v1::Count& response) {
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  KV_ASSIGN(const size_t stored, store_.lookup(keys));
  response.set_blocks(stored);
  return {};
}

Status Handlers::hold(const v1::HoldRequest& request, v1::HoldResponse& response) {
  KV_ASSIGN(const auto leases, sessions_.leases_of(request.session()));
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  const PrefixHold held = store_.hold(keys);
  leases->add(held.id);
  response.set_lease(held.id);
  response.set_blocks(held.blocks);
  return {};
}

Status Handlers::recheck(const v1::Keys& request, v1::Count& response) {
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  response.set_blocks(store_.recheck(keys));
  return {};
}

Status Handlers::get(const v1::Keys& request, Stream<v1::Empty, v1::GetResponse>& stream) {
  KV_ASSIGN(auto keys, read_keys(request.keys()));
  while (!keys.empty()) {
    const Lease lease = store_.lease(keys);
    const bool sent = send(lease, store_.pool(), stream);
    store_.release(lease.id);
    if (!sent) return stream_ended();
    keys = keys.subspan(lease.blocks.size());
  }
  return {};
}

Status Handlers::put(Stream<v1::PutRequest, v1::Empty>& stream, v1::Outcome& response) {
  v1::PutRequest first;
  if (!stream.read(first) || !first.has_blocks()) {
    return fail(ErrorCode::kInvalid, "a put starts with its blocks");
  }
  KV_ASSIGN(const std::vector<AnnouncedBlock> blocks, read_new_blocks(first.blocks()));
  DataReader data(stream);
  KV_TRY(arrivals_.receive(
      as_span(first.blocks().sizes()),
      [&](size_t, std::span<std::byte> into) { return data.read(into.data(), into.size()); },
      [&](size_t first_index, std::span<const Bytes> bytes) -> Status {
        const auto puts = pair_up(std::span(blocks).subspan(first_index), bytes);
        const RunCut cut = cut_of(std::span(blocks), first_index, first_index + bytes.size(),
                                  cut_of(first.blocks()));
        add_failures(*response.mutable_failures(),
                     store_.put_staged(puts, backlog_of(first.blocks()), cut), first_index);
        return {};
      }));
  KV_TRY(data.finish());
  if (stream.read(first)) return fail(ErrorCode::kInvalid, "a message follows the last block");
  return {};
}

Status Handlers::lease(const v1::LeaseRequest& request, v1::LeaseResponse& response) {
  KV_ASSIGN(const auto session, sessions_.find(request.session()));
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  if (keys.empty()) return fail(ErrorCode::kInvalid, "a lease needs a key");
  session->leases().release(request.release());
  const Lease lease = store_.lease(keys);
  session->leases().add(lease.id);
  response.set_lease(lease.id);
  describe(lease, *response.mutable_found());
  for (const Result<LeasedBlock>& block : lease.blocks) {
    if (!block.ok()) continue;
    for (const Extent& extent : block->extents) {
      response.add_extent_offsets(extent.offset);
      response.add_extent_sizes(extent.bytes);
    }
  }
  return {};
}

Status Handlers::release(const v1::ReleaseRequest& request) {
  KV_ASSIGN(const auto leases, sessions_.leases_of(request.session()));
  leases->release(request.lease());
  return {};
}

Result<Handlers::StagedBlocks> Handlers::find_staged(const v1::Staged& staged,
                                                     const Sizes& sizes) const {
  KV_ASSIGN(const auto session, sessions_.find(staged.session()));
  KV_TRY(check_sizes(sizes, staged.offsets_size()));
  KV_ASSIGN(const Pacer pacer,
            Pacer::make(session->socket(), as_span(staged.window_starts()), sizes.size()));
  StagedBlocks found{session, {}, pacer};
  for (int i = 0; i < sizes.size(); ++i) {
    KV_ASSIGN(found.blocks.emplace_back(),
              found.session->staging().slice(staged.offsets(i), sizes[i]));
  }
  return found;
}

Status Handlers::put_staged(const v1::PutStagedRequest& request, v1::Outcome& response) {
  KV_ASSIGN(const std::vector<AnnouncedBlock> blocks, read_new_blocks(request.blocks()));
  KV_ASSIGN(StagedBlocks staged, find_staged(request.staged(), request.blocks().sizes()));
  std::vector<StagedPut> puts = pair_up(blocks, staged.blocks);
  KV_ASSIGN(const std::vector<Status> results,
            request.has_tiles()
                ? put_tiles(request, std::move(puts), staged)
                : store_.put_staged(puts, backlog_of(request.blocks()), cut_of(request.blocks()),
                                    [&](size_t i) { return staged.pacer.reach(i); }));
  add_failures(*response.mutable_failures(), results);
  return staged.pacer.status();
}

Status Handlers::pin(const v1::PinRequest& request, v1::Outcome& response) {
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  add_failures(*response.mutable_failures(), store_.set_pinned(keys, request.pinned()));
  return {};
}

Status Handlers::remove(const v1::Keys& request, v1::Count& response) {
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  KV_ASSIGN(const size_t removed, store_.remove(keys));
  response.set_blocks(removed);
  return {};
}

Status Handlers::clear(const v1::ClearRequest& request, v1::Count& response) {
  KV_ASSIGN(const size_t removed, store_.clear(request.pinned_too()));
  response.set_blocks(removed);
  return {};
}

Status Handlers::drop_memory() {
  store_.drop_memory_tiers();
  return {};
}

Status Handlers::stats(v1::StatsResponse& response) {
  KV_ASSIGN(ServerStats stats, stats_());
  for (const StatField& field : stat_fields(stats)) {
    (*response.mutable_values())[field.name] = *field.value;
  }
  response.set_io_path(stats.store.io_path);
  return {};
}

}  // namespace kvkeep
