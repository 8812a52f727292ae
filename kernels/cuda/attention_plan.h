#pragma once

#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/job_list.h"

namespace kvkeep::cuda {

// How one Attention is cut into pieces, so that each launch fills the GPU with items of like size.
struct AttentionPlan {
  JobList<SegmentJob> transform;
  JobList<SegmentJob> attend;
  JobList<SegmentJob> prefill;
  JobList<MergeJob> merge;
  std::vector<MergePart> parts;

  bool plain = true;  // Whether every segment is.
  int partials = 0;
  int most_partials = 0;  // Of one query.
  bool fits_in_l2 = false;

  // Reuses the lists' memory.
  void make(const Attention& attention, int multiprocessors);

 private:
  // Adds the heads of one kernel, which runs `resident_items` at once. Returns the bytes it reads.
  int64_t add_heads(const Attention& attention, bool for_prefill, int resident_items);
  // Adds a job for each of the head's segments, and its parts.
  MergeJob add_head(const Attention& attention, const HeadBatch& head, int64_t piece_bytes);
  void add_transforms(std::span<SegmentJob> jobs);

  std::vector<SegmentJob> jobs_;
};

}  // namespace kvkeep::cuda
