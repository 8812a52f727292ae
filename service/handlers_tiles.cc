#include "compress/tiled_blocks.h"
#include "service/batches.h"
#include "service/handlers.h"

namespace kvkeep {
namespace {

constexpr size_t kAlignment = 64;

Result<TiledBlocks> read_tiles(const v1::Tiles& message) {
  // Errors quote the names.
  constexpr size_t kMaxLayoutBytes = 1024;
  if (message.ByteSizeLong() > kMaxLayoutBytes || message.axes_size() != message.sizes_size()) {
    return fail(ErrorCode::kInvalid, "a layout has at most {} bytes, and a size for each axis",
                kMaxLayoutBytes);
  }
  TileChoice choice{message.policy(), message.dtype(), {}, message.transposed_keys()};
  for (int i = 0; i < message.axes_size(); ++i) {
    choice.axes.push_back({message.axes(i), message.sizes(i)});
  }
  return TiledBlocks::make(choice);
}

Status check_places(std::span<const Bytes> blocks, const TiledBlocks& tiles) {
  for (const Bytes block : blocks) {
    if (block.size() != tiles.block_bytes() ||
        reinterpret_cast<uintptr_t>(block.data()) % kAlignment != 0) {
      return fail(ErrorCode::kInvalid,
                  "a block of this layout has {} bytes, and lies at a multiple of {}",
                  tiles.block_bytes(), kAlignment);
    }
  }
  return {};
}

// From the heap, which gives the next call the same pages: new ones take longer to fault in than to
// fill.
class Room {
 public:
  explicit Room(size_t bytes)
      : lines_(std::make_unique_for_overwrite<Line[]>(bytes / sizeof(Line) + 1)) {}
  std::byte* data() const { return lines_[0].bytes; }

 private:
  struct alignas(kAlignment) Line {
    std::byte bytes[kAlignment];
  };

  std::unique_ptr<Line[]> lines_;
};

// Each block has `bytes`, and they go end to end into `room`.
std::vector<Result<size_t>> fetch(Store& store, std::span<const Key> keys, size_t bytes,
                                  const Room& room) {
  std::vector<BlockGet> gets;
  for (const Key& key : keys) gets.push_back({key, {room.data() + gets.size() * bytes, bytes}});
  std::vector<Result<size_t>> results = store.get(gets);
  for (Result<size_t>& got : results) {
    if (got.ok() && *got != bytes) {
      got = fail(ErrorCode::kInvalid, "the stored block is not of this layout");
    }
  }
  return results;
}

}  // namespace

Status Handlers::describe_tiles(const v1::Tiles& request, v1::TilesResponse& response) {
  KV_ASSIGN(const TiledBlocks tiles, read_tiles(request));
  append_key(*response.mutable_namespace_key(), tiles.namespace_key());
  response.set_stored_bytes(tiles.stored_bytes());
  return {};
}

Result<std::vector<Status>> Handlers::put_tiles(const v1::PutStagedRequest& request,
                                                std::vector<StagedPut> puts, StagedBlocks& staged) {
  KV_ASSIGN(const TiledBlocks tiles, read_tiles(request.tiles()));
  KV_TRY(check_places(staged.blocks, tiles));
  if (!request.blocks().checksums().empty()) {
    return fail(ErrorCode::kInvalid, "tiles take no checksums");
  }
  const Room room(tiles.stored_bytes());
  for (StagedPut& put : puts) put.block.bytes = {room.data(), tiles.stored_bytes()};
  return store_.put_staged(puts, backlog_of(request.blocks()), cut_of(request.blocks()),
                           [&](size_t i) -> Status {
                             KV_TRY(staged.pacer.reach(i));
                             const std::lock_guard lock(tile_mutex_);
                             return tiles.pack(staged.blocks[i].data(), room.data(), tile_pool_);
                           });
}

Status Handlers::get_tiles(const v1::GetTilesRequest& request, v1::Outcome& response) {
  KV_ASSIGN(const TiledBlocks tiles, read_tiles(request.tiles()));
  KV_ASSIGN(const auto keys, read_keys(request.keys()));
  Sizes sizes;
  sizes.Resize(keys.size(), tiles.block_bytes());
  KV_ASSIGN(StagedBlocks staged, find_staged(request.staged(), sizes));
  KV_TRY(check_places(staged.blocks, tiles));
  const size_t bytes = tiles.stored_bytes();
  const Room room(std::min(keys.size() * bytes, std::max(bytes, kWindowBytes)));
  for (const BatchRange& batch :
       split_batches(keys, kWindowBytes, [&](const Key&) { return bytes; })) {
    const std::vector<Result<size_t>> results = fetch(store_, batch.of(keys), bytes, room);
    for (size_t i = 0; i < batch.count; ++i) {
      const size_t index = batch.first + i;
      KV_TRY(staged.pacer.reach(index));
      if (!results[i].ok()) {
        add_failure(*response.mutable_failures(), index, results[i].error());
        continue;
      }
      std::byte* const place = staged.session->staging().data() + request.staged().offsets(index);
      const std::lock_guard lock(tile_mutex_);
      tiles.unpack(room.data() + i * bytes, place, tile_pool_);
    }
  }
  return {};
}

}  // namespace kvkeep
