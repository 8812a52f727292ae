#include "compress/compact/evict.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "compress/compact/budgets.h"
#include "compress/compact/host_segment.h"
#include "compress/compact/notes.h"
#include "compress/compact/pass.h"

namespace kvkeep::compact {
namespace {

// The defaults of kvpress.
constexpr int kSinkTokens = 4;
constexpr int kSnapWindow = 64;
constexpr int kSnapReach = 2;

constexpr float kAlways = std::numeric_limits<float>::max();

using Scores = std::vector<std::vector<float>>;

struct Reading {
  int context = 0;  // How many of the body's entries the requests follow.
  Requests requests;
  Block scored;
  Scoring::Kind kind;
  bool causal;
};

// Adds what the block's entries score as the requests are read.
Status add_scores(const Study& study, const Body& body, const Reading& reading, Scores& scores) {
  const Model& model = study.forward().model();
  const HeadShape shape = model.config.heads;
  const size_t entries = reading.scored.entries;
  std::vector<float> added(shape.kv_heads * entries);
  KV_ASSIGN(Pass pass,
            Pass::begin(study.forward(), body.cache(model, reading.context), reading.requests));
  for (int layer = 0; layer < model.config.layers; ++layer) {
    KV_TRY(pass.start(layer));
    pass.attend(layer);
    const std::vector<SegmentView> views = body.slices(layer, reading.scored);
    KV_TRY(model.device->score(
        {.weights = {shape, pass.batch().tokens(), pass.batch().qkv(), pass.log_sum_exp(), views},
         .kind = reading.kind,
         .causal = reading.causal,
         .scores = added}));
    if (!std::isfinite(std::reduce(added.begin(), added.end()))) {
      return fail(ErrorCode::kInvalid, "layer {}: a key or a value is not finite", layer);
    }
    for (int head = 0; head < shape.kv_heads; ++head) {
      float* sums = &scores[layer * shape.kv_heads + head][reading.scored.first];
      std::transform(sums, sums + entries, &added[head * entries], sums, std::plus());
    }
    pass.finish(layer);
  }
  return {};
}

// The prefill's queries are gone, so the body's tokens from `first` on are read again.
Status add_prefill_attention(const Study& study, const Body& body, int first, Scores& scores,
                             const Progress& progress) {
  const int chunk = study.forward().chunk_tokens();
  for (; first < body.entries(); first += chunk) {
    KV_TRY(progress("calibrate", first, body.entries()));
    const int count = std::min(chunk, body.entries() - first);
    const auto ids = study.ids().subspan(study.exact_tokens() + first, count);
    const Reading reading{
        first, {{ids.begin(), ids.end()}}, {0, first + count}, Scoring::Kind::kSum, true};
    KV_TRY(add_scores(study, body, reading, scores));
  }
  return {};
}

Status score_snapkv(const Study& study, const Body& body, Scores& scores,
                    const Progress& progress) {
  const int before = std::max(0, body.entries() - kSnapWindow);
  KV_TRY(add_prefill_attention(study, body, before, scores, progress));
  for (std::vector<float>& head : scores) {
    const std::vector<float> sums = head;
    for (int entry = 0; entry < before; ++entry) {
      head[entry] = std::reduce(&sums[std::max(0, entry - kSnapReach)],
                                &sums[std::min(before, entry + kSnapReach + 1)]);
    }
    std::fill(head.begin() + before, head.end(), kAlways);
  }
  return {};
}

Status score_h2o(const Study& study, const Body& body, Scores& scores, const Progress& progress) {
  KV_TRY(add_prefill_attention(study, body, 0, scores, progress));
  for (std::vector<float>& head : scores) {
    for (int entry = 0; entry < body.entries(); ++entry) head[entry] /= body.entries() - entry;
  }
  return {};
}

Status score_kvzip(const Study& study, const Body& body, Scores& scores, const Progress& progress) {
  for (const Block block : body.blocks()) {
    KV_TRY(progress("calibrate", block.first, body.entries()));
    KV_ASSIGN(Requests requests, make_requests(study, body, block, Queries::kRepeat));
    const Reading reading{body.entries(), std::move(requests), block, Scoring::Kind::kLargest,
                          false};
    KV_TRY(add_scores(study, body, reading, scores));
  }
  return {};
}

Result<Scores> score(const Study& study, const Body& body, Method method,
                     const Progress& progress) {
  const ModelConfig& config = study.forward().model().config;
  // With equal scores the latest entries stay, which is all that `streaming` asks.
  Scores scores(config.layers * config.heads.kv_heads, std::vector<float>(body.entries()));
  if (method == Method::kSnapKv) KV_TRY(score_snapkv(study, body, scores, progress));
  if (method == Method::kH2o) KV_TRY(score_h2o(study, body, scores, progress));
  if (method == Method::kKvzip) KV_TRY(score_kvzip(study, body, scores, progress));
  if (method == Method::kStreaming || method == Method::kKvzip) {
    const int sinks = std::clamp(kSinkTokens - study.exact_tokens(), 0, body.entries());
    for (std::vector<float>& head : scores) std::fill_n(head.begin(), sinks, kAlways);
  }
  return scores;
}

std::vector<int> budgets(const Scores& scores, const Settings& settings, int entries) {
  const double mean = settings.share(entries) * entries;
  if (settings.method != Method::kKvzip) {
    return std::vector<int>(scores.size(), std::max<int>(1, std::lround(mean)));
  }
  std::vector<std::vector<double>> worths;
  for (const std::vector<float>& head : scores) {
    std::ranges::sort(worths.emplace_back(head.begin(), head.end()), std::greater());
  }
  return share_out(worths, std::llround(mean * scores.size()), 1);
}

}  // namespace

Result<Compacted> evict(Study& study, const Body& body, const Settings& settings,
                        const Progress& progress) {
  auto& known = study.notes().scores;
  if (!known.contains(settings.method)) {
    KV_ASSIGN(Scores scores, score(study, body, settings.method, progress));
    known[settings.method] = std::move(scores);
  }
  const Scores& scores = known[settings.method];
  const std::vector<int> counts = budgets(scores, settings, body.entries());

  const Model& model = study.forward().model();
  Compacted compacted;
  for (int layer = 0; layer < model.config.layers; ++layer) {
    KV_TRY(progress("compact", layer, model.config.layers));
    std::vector<HostSegment> kept;
    for (const SegmentView& view : body.slices(layer, {0, body.entries()})) {
      const size_t head = compacted.size() + kept.size();
      std::vector<int> entries = highest(scores[head], counts[head]);
      std::ranges::sort(entries);
      KV_ASSIGN(const HostSegment all, HostSegment::download(*model.device, view));
      kept.push_back(all.gather(entries));
    }
    KV_ASSIGN(const std::vector<Segment> segments, upload(*model.device, kept));
    for (const Segment& segment : segments) compacted.push_back({segment});
  }
  return compacted;
}

}  // namespace kvkeep::compact
