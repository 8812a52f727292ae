// Shares attention out over threads. The tiles of every block of queries lie end to end, and are
// cut into shares of equal cost, so ragged heads and one long sequence both keep all threads busy.
// Where a cut falls within a block, the last thread to finish a part of it merges the parts.
#include "kernels/cpu/attention.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/plane_product.h"
#include "kernels/cpu/query_block.h"

namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr int kBlockQueries = 8 * kMaxStripHeight;

// Costs are in the time that it takes to read a byte from memory.
constexpr int64_t kCostToShare = 32 << 10;
// Each share starts with nothing prefetched. Only long ones are cut further, which makes up for
// threads of unequal speed.
constexpr int64_t kCostOfLongShare = 2 << 20;
constexpr int64_t kMaxSharesPerThread = 32;

int64_t entry_cost(SegmentFormat format, int queries) {
  return format.head_size * (format.key_bits + format.value_bits + queries) / 8;
}

class Schedule {
 public:
  Schedule(const Attention& attention, std::span<const Rounding> roundings, int threads,
           Scratch& scratch)
      : attention_(attention) {
    int most_queries = 0;
    blocks_.reserve(attention.batch.heads.size());
    for (const HeadBatch& head : attention.batch.heads) {
      const int queries = head.tokens * attention.batch.shape.group();
      const Rounding rounding = roundings.empty() ? Rounding::kWhereItPays
                                                  : roundings[&head - attention.batch.heads.data()];
      for (int first = 0; first < queries; first += kBlockQueries) {
        add_block({&head, first, std::min(kBlockQueries, queries - first), rounding});
      }
      most_queries = std::max(most_queries, std::min(kBlockQueries, queries));
    }
    const int64_t wanted =
        threads * std::clamp<int64_t>(cost_ / threads / kCostOfLongShare, 1, kMaxSharesPerThread);
    const int64_t shares = threads == 1 ? 1 : std::clamp<int64_t>(cost_ / kCostToShare, 1, wanted);
    share_cost_ = cost_ / shares + 1;
    partial_floats_ = Partial::floats(most_queries, attention.batch.shape.head_size);
    partials_ = scratch.floats(2 * shares * partial_floats_);
  }

  int shares() const { return cost_ == 0 ? 0 : share_at(cost_ - 1) + 1; }

  void run(int share) {
    thread_local std::vector<TileRun> runs;
    thread_local std::vector<TileRun> next_runs;
    const auto first = std::ranges::upper_bound(blocks_, share * share_cost_, {}, &Block::end);
    const auto end =
        std::ranges::lower_bound(blocks_, (share + 1) * share_cost_, {}, &Block::start);
    list_runs(share, *first, runs);
    // Each later tile is prefetched during the one before.
    if (!runs.empty()) {
      const TileRun& run = runs.front();
      prefetch(run.start(), std::min(run.segment->tile_layout(run.first_tile).bytes(), 16 << 10));
    }
    for (auto block = first; block != end; ++block, runs.swap(next_runs)) {
      next_runs.clear();
      if (block + 1 != end) list_runs(share, block[1], next_runs);
      attend_runs(attention_, block->queries, runs, next_runs, partial(share, *block));
      finish(*block);
    }
  }

 private:
  struct Block {
    QueryBlock queries;
    int64_t start;
    int64_t end;
    int finished_parts = 0;
  };

  int share_at(int64_t cost) const { return cost / share_cost_; }

  // As far as the block's last query sees.
  int entries_of(const QueryBlock& block, const SegmentView& segment) const {
    return visible_entries(attention_, *block.head, segment, block.first_query + block.queries - 1);
  }

  void add_block(const QueryBlock& block) {
    const int64_t start = cost_;
    for (const SegmentView& segment : block.head->segments) {
      cost_ += entries_of(block, segment) * entry_cost(segment.format, block.queries);
    }
    blocks_.push_back({block, start, cost_});
  }

  // A share has two places: for the block that it begins within, and for one that begins in it.
  Partial partial(int share, const Block& block) const {
    const int place = 2 * share + (share == share_at(block.start) ? 1 : 0);
    return {partials_ + place * partial_floats_, block.queries.queries,
            attention_.batch.shape.head_size};
  }

  // A tile belongs to the share in which it starts.
  void list_runs(int share, const Block& block, std::vector<TileRun>& runs) const {
    runs.clear();
    int64_t start = block.start;
    for (const SegmentView& segment : block.queries.head->segments) {
      const int entries = entries_of(block.queries, segment);
      if (entries == 0) continue;
      const int64_t cost = entry_cost(segment.format, block.queries.queries);
      const auto tiles_before = [&](int64_t cut) {
        if (cut <= start) return 0;
        const int before = cut - start < entries * cost ? (cut - start + cost - 1) / cost : entries;
        return ceil_div(before, kTileSlots);
      };
      const TileRun run{&segment, tiles_before(share * share_cost_),
                        tiles_before((share + 1) * share_cost_)};
      if (run.first_tile < run.end_tile) runs.push_back(run);
      start += entries * cost;
    }
  }

  void finish(Block& block) const {
    const int first = share_at(block.start);
    const int last = share_at(block.end - 1);
    if (first != last && std::atomic_ref(block.finished_parts)++ != last - first) return;
    const Partial whole = partial(first, block);
    for (int other = first + 1; other <= last; ++other) {
      merge(partial(other, block), block.queries.queries, attention_.batch.shape.head_size, whole);
    }
    write_outputs(attention_, block.queries, whole);
  }

  const Attention& attention_;
  std::vector<Block> blocks_;
  int64_t cost_ = 0;
  int64_t share_cost_ = 0;
  size_t partial_floats_ = 0;
  float* partials_ = nullptr;
};

}  // namespace

void attend(const Attention& attention, ThreadPool& pool, std::span<const Rounding> roundings) {
  thread_local Scratch scratch;
  Schedule schedule(attention, roundings, pool.threads(), scratch);
  pool.run(schedule.shares(), [&](int share, int /*thread*/) { schedule.run(share); });
}

}  // namespace kvkeep::cpu::KV_TARGET
