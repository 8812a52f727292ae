#pragma once

#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/job_list.h"

namespace kvkeep::cuda {

// How one Attention is cut into pieces, so that each launch fills the GPU with items of like size.
struct AttentionPlan {
  JobList<SegmentJob> attend;
  JobList<SegmentJob> prefill;
  JobList<HeadQueries> merge;
  // For heads with bases.
  JobList<SegmentJob> transform;
  JobList<HeadQueries> merge_parts;  // As if all were of KV head 0, and there were no other.
  JobList<CombineJob> combine;
  std::vector<const std::byte*> bases;
  int stored_queries = 0;

  bool plain = true;  // Whether every segment is.
  int partials = 0;
  int most_partials = 0;  // Of one query.
  bool fits_in_l2 = false;

  // Reuses the lists' memory.
  void make(const Attention& attention, int multiprocessors);

 private:
  // Adds the heads of one kernel, which runs `resident_items` at once. Returns the bytes it reads.
  int64_t add_heads(const Attention& attention, bool for_prefill, int resident_items);
  // Adds jobs for the head's segments that have this basis, or none, and returns their queries.
  HeadQueries add_part(const Attention& attention, const HeadBatch& head, const std::byte* basis,
                       int64_t piece_bytes);
  // Returns false if the head has no basis.
  bool add_parts(const Attention& attention, const HeadBatch& head, int64_t piece_bytes);
  void add_merge(const HeadQueries& queries, JobList<HeadQueries>& list);

  std::vector<SegmentJob> jobs_;
};

}  // namespace kvkeep::cuda
