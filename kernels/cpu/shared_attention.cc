// One pass takes each crowd's queries over its common segments, and another each sequence's over
// the rest. The two results are merged by their log-sum-exps.
#include "kernels/cpu/shared_attention.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/memory.h"

namespace kvkeep::cpu::KV_TARGET {
namespace {

// Fewer entries don't repay the second pass, and more queries already keep the multipliers busy.
constexpr int kLeastSharedEntries = 128;
constexpr int kMostOwnQueries = 16;

// One KV head of consecutive sequences.
struct Crowd {
  HeadBatch common;
  std::vector<size_t> members;  // Places in the batch's heads.
};

bool is_same(const SegmentView& a, const SegmentView& b) {
  return a.data == b.data && a.entries == b.entries && a.position_offset == b.position_offset;
}

int count_entries(std::span<const SegmentView> segments) {
  int entries = 0;
  for (const SegmentView& segment : segments) entries += segment.entries;
  return entries;
}

// Whether `head` joined. It doesn't if the others would then share much less.
bool join(Crowd& crowd, const HeadBatch& head, std::span<const SegmentView> closed) {
  HeadBatch& common = crowd.common;
  if (crowd.members.empty() || head.first_token != common.first_token + common.tokens) return false;
  const auto same =
      closed.first(std::ranges::mismatch(closed, common.segments, is_same).in1 - closed.begin());
  const int before = crowd.members.size() > 1 ? count_entries(common.segments) : 0;
  if (count_entries(same) < std::max(kLeastSharedEntries, before / 2)) return false;
  common.segments = same;
  common.tokens += head.tokens;
  return true;
}

std::vector<Crowd> find_crowds(const AttentionBatch& batch) {
  std::vector<Crowd> crowds;
  std::vector<Crowd> open(batch.shape.kv_heads);
  const auto close = [&](Crowd& crowd) {
    if (crowd.members.size() > 1) crowds.push_back(crowd);
    crowd.members.clear();
  };
  for (size_t place = 0; place < batch.heads.size(); ++place) {
    const HeadBatch& head = batch.heads[place];
    if (head.tokens * batch.shape.group() > kMostOwnQueries) continue;
    const auto closed = head.segments.first(head.segments.size() - 1);
    Crowd& crowd = open[head.kv_head];
    if (!join(crowd, head, closed)) {
      close(crowd);
      crowd.common = head;
      crowd.common.segments = closed;
    }
    crowd.members.push_back(place);
  }
  for (Crowd& crowd : open) close(crowd);
  return crowds;
}

void add_common(const Attention& common, const HeadBatch& head, const Attention& own) {
  const HeadShape shape = own.batch.shape;
  for (int query = 0; query < head.tokens * shape.group(); ++query) {
    const size_t row = (head.first_token + query / shape.group()) * shape.query_heads +
                       head.kv_head * shape.group() + query % shape.group();
    const float gap = common.log_sum_exp[row] - own.log_sum_exp[row];
    const float lesser = std::exp(-std::abs(gap));
    const float common_share = (gap > 0 ? 1 : lesser) / (1 + lesser);
    const float own_share = (gap > 0 ? lesser : 1) / (1 + lesser);
    own.log_sum_exp[row] += std::max(gap, 0.0F) + std::log1p(lesser);
    for (size_t i = row * shape.head_size; i < (row + 1) * shape.head_size; ++i) {
      own.output[i] = own.output[i] * own_share + common.output[i] * common_share;
    }
  }
}

}  // namespace

void attend_sharing(const Attention& attention, ThreadPool& pool) {
  const AttentionBatch& batch = attention.batch;
  const bool may_share = attention.causal && std::ssize(batch.heads) > batch.shape.kv_heads;
  const std::vector<Crowd> crowds = may_share ? find_crowds(batch) : std::vector<Crowd>();
  if (crowds.empty()) return attend(attention, pool);

  std::vector<HeadBatch> common_heads;
  std::vector<HeadBatch> own_heads(batch.heads.begin(), batch.heads.end());
  std::vector<Rounding> common_roundings;
  std::vector<Rounding> own_roundings(own_heads.size(), Rounding::kWhereItPays);
  for (const Crowd& crowd : crowds) {
    const bool rounds = std::ranges::all_of(
        crowd.members, [&](size_t place) { return bears_rounding(batch.heads[place].segments); });
    common_heads.push_back(crowd.common);
    common_roundings.push_back(rounds ? Rounding::kAlways : Rounding::kNever);
    for (const size_t place : crowd.members) {
      own_heads[place].segments = own_heads[place].segments.subspan(crowd.common.segments.size());
      own_roundings[place] = common_roundings.back();
    }
  }

  thread_local Scratch scratch;
  const size_t rows = static_cast<size_t>(batch.tokens) * batch.shape.query_heads;
  float* outputs = scratch.floats(rows * (batch.shape.head_size + 2));
  float* sums = outputs + rows * batch.shape.head_size;
  Attention common{batch, false, outputs, sums};
  common.batch.heads = common_heads;
  Attention own = attention;
  own.batch.heads = own_heads;
  if (own.log_sum_exp == nullptr) own.log_sum_exp = sums + rows;
  attend(common, pool, common_roundings);
  attend(own, pool, own_roundings);
  for (const HeadBatch& head : common_heads) add_common(common, head, own);
}

}  // namespace kvkeep::cpu::KV_TARGET
