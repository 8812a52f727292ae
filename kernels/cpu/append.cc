#include "kernels/cpu/append.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/read_ahead.h"
#include "kernels/cpu/rotations.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Tasks end at multiples of this many slots, so no two write to one word or cache line.
constexpr int kTaskSlots = 64;
// A head's floats are too far apart for the processor's own prefetcher.
constexpr int kTokensAhead = 4;

struct Task {
  const HeadBatch* head;
  int first_entry;
  int end_entry;
};

void normalize(RmsNorm norm, int head_size, float* head) {
  if (norm.weight == nullptr) return;
  const F32 scale = splat(inverse_rms(head, head_size, norm.epsilon));
  for (int i = 0; i < head_size; i += kLanes)
    store(load(head + i) * scale * load(norm.weight + i), head + i);
}

// A key is a column of words. `pairs` is room for it.
void write_key(const float* key, int slot, PlaneLayout layout, std::byte* plane, std::byte* pairs) {
  for (int i = 0; i < layout.rows; i += kLanes) store_bf16(load(key + i), pairs + 2 * i);
  for (int pair = 0; pair < layout.rows / 2; ++pair) {
    std::memcpy(plane + 4 * (pair * layout.columns + slot), pairs + 4 * pair, 4);
  }
}

// A value is one half of each word in a row.
void write_value(const float* value, int slot, PlaneLayout layout, std::byte* plane) {
  std::byte* words = plane + 4 * layout.word_index(slot, 0);
  const int shift = layout.code_shift(slot);
  const U32 other_half = hn::Set(kU32, 0xFFFF0000U >> shift);
  for (int i = 0; i < layout.columns; i += kLanes) {
    const U32 own = hn::ShiftLeftSame(nearest_bf16(load(value + i)), shift);
    store_words(hn::OrAnd(own, load_words(words + 4 * i), other_half), words + 4 * i);
  }
}

// A token's own floats for one KV head.
struct TokenRow {
  TokenRow(const AttentionBatch& batch, const HeadBatch& head, int token) {
    const HeadShape shape = batch.shape;
    float* row = batch.qkv + static_cast<size_t>(head.first_token + token) * shape.qkv_width();
    queries = row + head.kv_head * shape.group() * shape.head_size;
    key = row + (shape.query_heads + head.kv_head) * shape.head_size;
    value = key + shape.kv_heads * shape.head_size;
  }

  float* queries;
  float* key;
  float* value;
};

// Turns all the tokens before it writes any, so that one's cache misses overlap another's.
void run(const Append& append, const Task& task) {
  thread_local Scratch scratch;
  const int size = append.batch.shape.head_size;
  const int group = append.batch.shape.group();
  const HeadBatch& head = *task.head;
  const SegmentView& segment = head.segments.back();
  const int first = task.first_entry - (segment.entries - head.tokens);
  const int end = first + task.end_entry - task.first_entry;
  float* angles = scratch.floats(2 * size);

  for (int token = first; token < end; ++token) {
    const TokenRow later(append.batch, head, std::min(token + kTokensAhead, end - 1));
    prefetch(later.queries, group * size * sizeof(float));
    prefetch(later.key, size * sizeof(float));
    prefetch(later.value, size * sizeof(float));

    const TokenRow row(append.batch, head, token);
    rope_angles(append.batch.frequencies, head.first_position + token, append.rope_gain, size,
                angles);
    for (float* query = row.queries; query < row.queries + group * size; query += size) {
      normalize(append.query_norm, size, query);
      apply_rope(angles, size, query);
    }
    normalize(append.key_norm, size, row.key);
    apply_rope(angles, size, row.key);
  }

  std::byte* tile = segment.tile_data(task.first_entry / kTileSlots);
  const TileLayout layout = segment.tile_layout(task.first_entry / kTileSlots);
  auto* pairs = reinterpret_cast<std::byte*>(angles + size);
  for (int token = first, slot = task.first_entry % kTileSlots; token < end; ++token, ++slot) {
    const TokenRow row(append.batch, head, token);
    write_key(row.key, slot, layout.keys(), tile, pairs);
    write_value(row.value, slot, layout.values(), tile + layout.values_offset());
  }
}

}  // namespace

void append(const Append& append, ThreadPool& pool) {
  std::vector<Task> tasks;
  tasks.reserve(append.batch.heads.size());
  for (const HeadBatch& head : append.batch.heads) {
    const int end = head.segments.back().entries;
    for (int entry = end - head.tokens; entry < end; entry = tasks.back().end_entry) {
      tasks.push_back({&head, entry, std::min(end, round_up(entry + 1, kTaskSlots))});
    }
  }
  pool.run(tasks.size(), [&](int index, int /*thread*/) { run(append, tasks[index]); });
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
