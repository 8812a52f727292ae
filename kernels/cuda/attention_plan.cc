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

enum class Channels { kBasis, kRotated, kModel };

Channels channels_of(const SegmentView& segment) {
  if (segment.format.exact()) return Channels::kModel;
  return segment.basis == nullptr ? Channels::kRotated : Channels::kBasis;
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
  parts.clear();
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
    const MergeJob job = add_head(attention, head, piece_bytes);
    if (for_prefill && job.head.partials == 1) continue;
    merge.add(job, job.head.queries);
    partials += job.head.queries * job.head.partials;
    most_partials = std::max(most_partials, job.head.partials);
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

MergeJob AttentionPlan::add_head(const Attention& attention, const HeadBatch& head,
                                 int64_t piece_bytes) {
  const HeadShape shape = attention.batch.shape;
  HeadQueries queries{head.first_token, head.kv_head, head.tokens * shape.group(), partials, 0};
  const size_t first_job = jobs_.size();
  const auto first_part = static_cast<int>(parts.size());
  for (const Channels channels : {Channels::kBasis, Channels::kRotated, Channels::kModel}) {
    for (const SegmentView& segment : head.segments) {
      if (channels_of(segment) != channels || segment.entries == 0) continue;
      const bool own = attention.causal && &segment == &head.segments.back();
      const int entries = piece_entries(segment, piece_bytes);
      jobs_.push_back({segment, {}, own ? head.tokens : 0, entries, queries.partials, 0});
      queries.partials += ceil_div(segment.entries, entries);
      plain = plain && is_plain(segment);
      if (channels == Channels::kModel) continue;
      const std::byte* matrix = segment.basis;
      if (matrix != nullptr) matrix += BasisLayout{shape.head_size}.output_offset();
      if (std::ssize(parts) == first_part || parts.back().matrix != matrix)
        parts.push_back({matrix});
      parts.back().end = queries.partials;
    }
  }
  if (std::ssize(parts) == first_part) parts.push_back({});
  const std::span<SegmentJob> jobs = std::span(jobs_).subspan(first_job);
  for (SegmentJob& job : jobs) job.head = queries;
  add_transforms(jobs);
  return {queries, first_part, static_cast<int>(parts.size()) - first_part};
}

void AttentionPlan::add_transforms(std::span<SegmentJob> jobs) {
  const SegmentJob* last = nullptr;
  for (SegmentJob& job : jobs) {
    if (job.segment.basis == nullptr) continue;
    if (last != nullptr && last->segment.basis == job.segment.basis &&
        last->segment.position_offset == job.segment.position_offset) {
      job.first_stored_query = last->first_stored_query;
      continue;
    }
    job.first_stored_query = transform.items();
    transform.add(job, job.head.queries);
    last = &job;
  }
}

}  // namespace kvkeep::cuda
