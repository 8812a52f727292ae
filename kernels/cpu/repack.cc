#include "kernels/cpu/repack.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/quantize.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Consecutive entries that lie in one tile of the source and one of the target.
struct Run {
  const std::byte* tile;
  TileLayout layout;
  int source_slot;
  int target_slot;
  int entries;
};

void copy_keys(const Run& run, PlaneLayout layout, std::byte* plane) {
  for (int row = 0; row < layout.rows; row += 2) {
    std::memcpy(plane + 4 * layout.word_index(row, run.target_slot),
                run.tile + 4 * run.layout.keys().word_index(row, run.source_slot), 4 * run.entries);
  }
}

// An entry may move to the other half of its words. The target's halves are zero.
void copy_values(const Run& run, PlaneLayout layout, std::byte* plane) {
  const std::byte* source = run.tile + run.layout.values_offset();
  for (int entry = 0; entry < run.entries; ++entry) {
    const int from_slot = run.source_slot + entry;
    const int to_slot = run.target_slot + entry;
    const std::byte* from = source + 4 * layout.word_index(from_slot, 0);
    std::byte* to = plane + 4 * layout.word_index(to_slot, 0);
    const int from_shift = layout.code_shift(from_slot);
    const int to_shift = layout.code_shift(to_slot);
    for (int byte = 0; byte < 4 * layout.columns; byte += 4 * kLanes) {
      const U32 half =
          hn::And(hn::ShiftRightSame(load_words(from + byte), from_shift), hn::Set(kU32, 0xFFFF));
      store_words(hn::Or(load_words(to + byte), hn::ShiftLeftSame(half, to_shift)), to + byte);
    }
  }
}

// Fills an exact tile with entries of `source`, and zeros after them.
void gather(const SegmentView& source, int first_entry, int entries, TileLayout layout,
            std::byte* tile) {
  std::memset(tile, 0, layout.bytes());
  for (int done = 0; done < entries;) {
    const int index = (first_entry + done) / kTileSlots;
    const int slot = (first_entry + done) % kTileSlots;
    const Run run{source.tile_data(index), source.tile_layout(index), slot, done,
                  std::min(entries - done, kTileSlots - slot)};
    copy_keys(run, layout.keys(), tile);
    copy_values(run, layout.values(), tile + layout.values_offset());
    if (layout.format.biased) {
      std::memcpy(tile + layout.biases_offset() + 2 * done,
                  run.tile + run.layout.biases_offset() + 2 * slot, 2 * run.entries);
    }
    done += run.entries;
  }
}

bool fill_tile(const Repack& job, int index) {
  const int first_entry = job.first_entry + index * kTileSlots;
  const int entries = std::min(kTileSlots, job.target.entries - index * kTileSlots);
  const TileLayout layout = job.target.tile_layout(index);
  std::byte* tile = job.target.tile_data(index);
  if (layout.format.exact()) {
    gather(job.source, first_entry, entries, layout, tile);
    return true;
  }
  KV_CHECK(layout.format.key_centres == KeyCentres::kShared);
  thread_local Scratch scratch;
  const TileLayout exact_layout{job.source.format, layout.slots};
  auto* exact = reinterpret_cast<std::byte*>(scratch.floats(exact_layout.bytes() / sizeof(float)));
  gather(job.source, first_entry, entries, exact_layout, exact);
  std::memcpy(tile + layout.biases_offset(), exact + exact_layout.biases_offset(),
              layout.bytes() - layout.biases_offset());
  return quantize_tile(exact, entries, layout, job.encoder, tile);
}

}  // namespace

Status repack(std::span<const Repack> jobs, ThreadPool& pool) {
  std::vector<std::pair<const Repack*, int>> tiles;
  for (const Repack& job : jobs) {
    for (int tile = 0; tile < job.target.used_tiles(); ++tile) tiles.emplace_back(&job, tile);
  }
  std::atomic<bool> finite = true;
  pool.run(tiles.size(), [&](int index, int /*thread*/) {
    if (!fill_tile(*tiles[index].first, tiles[index].second)) finite = false;
  });
  if (!finite)
    return Error{ErrorCode::kInvalid, "a key or value to be quantized is NaN or infinite"};
  return {};
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
