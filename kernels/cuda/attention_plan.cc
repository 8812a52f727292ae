#include "kernels/cuda/attention_plan.h"

#include <algorithm>

namespace kvkeep::cuda {
namespace {

// Well under the smallest L2 of the supported cards.
constexpr int64_t kL2Bytes = 20 << 20;

// Past this many bytes for each warp, pieces get more numerous instead of longer, which evens out
// ragged batches. Below it, a warp's start and its partial would cost more than that gains.
constexpr int64_t kLongPieceBytes = 256 << 10;
constexpr int64_t kMostWaves = 4;

// The prefill kernel rounds queries to bf16. That shifts the logits of keys with a large common
// part alike, which is harmless only if all of the head's segments go through it, and no
// log-sum-exp is taken elsewhere.
bool suits_prefill(const Attention& attention, const HeadBatch& head) {
  const HeadShape shape = attention.batch.shape;
  return attention.log_sum_exp == nullptr && head.tokens * shape.group() >= kPrefillQueries / 4 &&
         (shape.head_size == 64 || shape.head_size == 128) &&
         std::ranges::all_of(head.segments, [](const SegmentView& segment) {
           return segment.entries == 0 || (segment.format.exact() && !segment.format.biased &&
                                           segment.position_offset == 0);
         });
}

int64_t used_bytes(const SegmentView& segment) {
  return static_cast<int64_t>(segment_bytes(segment.format, round_up(segment.entries, kSlotStep)));
}

// Pieces of at least `piece_bytes`, and as even as whole steps allow. Halves of tiles take more
// instructions, but where there are warps to spare they end sooner.
int piece_entries(const SegmentView& segment, int64_t piece_bytes) {
  const int64_t pieces = std::max<int64_t>(used_bytes(segment) / piece_bytes, 1);
  const auto entries = static_cast<int>((segment.entries + pieces - 1) / pieces);
  const bool halves = segment.format.exact() || entries <= kTileSlots / 2;
  return round_up(entries, halves ? kTileSlots / 2 : kTileSlots);
}

}  // namespace

void AttentionPlan::make(const Attention& attention, int multiprocessors) {
  merge.clear();
  transform.clear();
  merge_parts.clear();
  combine.clear();
  bases.clear();
  stored_queries = 0;
  plain = true;
  partials = 0;
  most_partials = 0;
  const int warps = multiprocessors * resident_attend_warps(attention.batch.shape.head_size);
  fits_in_l2 = add_heads(attention, false, warps) <= kL2Bytes;
  add_heads(attention, true, multiprocessors * kResidentPrefillBlocks);
}

int64_t AttentionPlan::add_heads(const Attention& attention, bool for_prefill, int resident_items) {
  const HeadShape shape = attention.batch.shape;
  const int item_queries = for_prefill ? kPrefillQueries : kWarpQueries;
  int64_t total_bytes = 0;
  for (const HeadBatch& head : attention.batch.heads) {
    if (suits_prefill(attention, head) != for_prefill) continue;
    for (const SegmentView& segment : head.segments) {
      total_bytes += used_bytes(segment) * ceil_div(head.tokens * shape.group(), item_queries);
    }
  }
  const int64_t share_bytes = total_bytes / resident_items;
  const int64_t waves =
      for_prefill ? 1 : std::clamp<int64_t>(share_bytes / kLongPieceBytes, 1, kMostWaves);
  const int64_t piece_bytes = share_bytes / waves + 1;

  jobs_.clear();
  for (const HeadBatch& head : attention.batch.heads) {
    if (suits_prefill(attention, head) != for_prefill) continue;
    if (add_parts(attention, head, piece_bytes)) continue;
    const HeadQueries queries = add_part(attention, head, nullptr, piece_bytes);
    if (!for_prefill || queries.partials > 1) add_merge(queries, merge);
  }

  // The long pieces fill the GPU by themselves. Short ones go first, to be gone before those end.
  JobList<SegmentJob>& list = for_prefill ? prefill : attend;
  list.clear();
  for (const bool is_short : {true, false}) {
    for (const SegmentJob& job : jobs_) {
      if ((used_bytes(job.segment) < piece_bytes) != is_short) continue;
      list.add(job, ceil_div(job.segment.entries, job.piece_entries) *
                        ceil_div(job.head.queries, item_queries));
    }
  }
  return total_bytes;
}

HeadQueries AttentionPlan::add_part(const Attention& attention, const HeadBatch& head,
                                    const std::byte* basis, int64_t piece_bytes) {
  const HeadShape shape = attention.batch.shape;
  HeadQueries queries{head.first_token, head.kv_head, head.tokens * shape.group(), partials, 0, 0};
  const size_t first_job = jobs_.size();
  for (const bool exact : {false, true}) {
    if (basis == nullptr) queries.rotated_partials = queries.partials;
    for (const SegmentView& segment : head.segments) {
      if (segment.format.exact() != exact || segment.basis != basis || segment.entries == 0)
        continue;
      const bool own = attention.causal && &segment == &head.segments.back();
      const int entries = piece_entries(segment, piece_bytes);
      jobs_.push_back({segment, {}, own ? head.tokens : 0, entries, queries.partials, 0});
      queries.partials += ceil_div(segment.entries, entries);
      plain = plain && is_plain(segment);
    }
  }
  const SegmentJob* transformed = nullptr;
  for (SegmentJob& job : std::span(jobs_).subspan(first_job)) {
    job.head = queries;
    if (basis == nullptr) continue;
    if (transformed != nullptr &&
        transformed->segment.position_offset == job.segment.position_offset) {
      job.first_stored_query = transformed->first_stored_query;
      continue;
    }
    job.first_stored_query = stored_queries;
    stored_queries += queries.queries;
    transform.add(job, basis_items(queries.queries, shape.head_size));
    transformed = &job;
  }
  return queries;
}

bool AttentionPlan::add_parts(const Attention& attention, const HeadBatch& head,
                              int64_t piece_bytes) {
  const auto first_part = static_cast<int>(bases.size());
  bool others = false;
  for (const SegmentView& segment : head.segments) {
    if (segment.entries == 0) continue;
    if (segment.basis == nullptr) {
      others = true;
    } else if (std::find(bases.begin() + first_part, bases.end(), segment.basis) == bases.end()) {
      bases.push_back(segment.basis);
    }
  }
  if (std::ssize(bases) == first_part) return false;
  if (others) bases.push_back(nullptr);

  const HeadShape shape = attention.batch.shape;
  CombineJob job{.first_row = merge_parts.items(), .first_part = first_part};
  for (const std::byte* basis : std::span(bases).subspan(first_part)) {
    job.head = add_part(attention, head, basis, piece_bytes);
    ++job.parts;
    HeadQueries part = job.head;
    part.first_token = merge_parts.items() / shape.group();
    part.kv_head = 0;
    add_merge(part, merge_parts);
  }
  combine.add(job, basis_items(job.head.queries, shape.head_size));
  return true;
}

void AttentionPlan::add_merge(const HeadQueries& queries, JobList<HeadQueries>& list) {
  list.add(queries, queries.queries);
  partials += queries.queries * queries.partials;
  most_partials = std::max(most_partials, queries.partials);
}

}  // namespace kvkeep::cuda
