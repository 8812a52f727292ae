#include "compress/compact/calibration.h"

#include <algorithm>
#include <utility>

#include "compress/compact/selection.h"

namespace kvkeep::compact {
namespace {

// With the process and the forward pass, `compress` may take 300 MB beside weights and caches.
constexpr size_t kMemoryBytes = 190'000'000;
// Of a normal equation: the device's result, the system, and its copy, for heads above kMostCells
// too.
constexpr size_t kCellCopies = 4;

}  // namespace

Footprint footprint(const ModelConfig& config, int entries, int body_entries) {
  const HeadShape shape = config.heads;
  // With the requests' own words.
  const int read = (entries + other_quoted_tokens(entries, body_entries)) * 3 / 2 + 1;
  const int sampled = sampled_tokens(read, Rows::kThinned);
  const size_t qkv = shape.qkv_width();
  const size_t queries = shape.query_heads * shape.head_size;
  const size_t passes = read * (config.hidden_size + qkv);
  const size_t observer = std::min(read, kCpuChunkTokens) * (qkv + 3 * queries);
  const size_t fit = sampled * (2 * qkv + queries);
  const size_t cells = std::min(kMostCells, size_t{1} * entries * entries * shape.kv_heads);
  const size_t working =
      sizeof(float) * (passes + observer + fit) + kCellCopies * sizeof(double) * cells;
  const size_t sample = Sample::bytes(sampled, shape);
  const int layers =
      std::clamp<size_t>((std::max(kMemoryBytes, working) - working) / sample, 1, config.layers);
  return {layers, working + layers * sample};
}

Calibration::Calibration(Study& study, const Body& body, Block block, const Settings& settings,
                         int held_layers)
    : study_(study),
      body_(body),
      key_(block, settings.queries,
           settings.published || settings.portable ? Rows::kAll : Rows::kThinned),
      on_policy_(settings.on_policy),
      observer_(study.forward().model(), body, block, std::get<Rows>(key_)),
      own_(held_layers) {}

Status Calibration::begin() {
  Study::Notes& notes = study_.notes();
  if (!on_policy_ && notes.samples.contains(key_)) {
    samples_ = notes.samples[key_];
    return {};
  }
  const auto [block, queries, rows] = key_;
  Requests& requests = notes.requests[{block, queries}];
  if (requests.empty()) {
    KV_ASSIGN(requests, make_requests(study_, body_, block, queries));
  }
  const Model& model = study_.forward().model();
  KV_ASSIGN(passes_,
            Pass::begin_in_parts(study_.forward(), body_.cache(model, body_.entries()), requests));
  for (const Pass& pass : passes_) sample_tokens_ += sampled_tokens(pass.batch().tokens(), rows);

  const size_t bytes = model.config.layers * Sample::bytes(sample_tokens_, model.config.heads);
  keeps_ = !on_policy_ && bytes <= notes.sample_room;
  if (keeps_) {
    notes.sample_room -= bytes;
    own_.resize(model.config.layers);
  }
  samples_ = own_;
  return {};
}

Status Calibration::observe(int layer) {
  if (layer == 0) KV_TRY(begin());
  if (passes_.empty()) return {};
  const ModelConfig& config = study_.forward().model().config;
  sample(layer).resize(sample_tokens_, config.heads);
  int first_token = 0;
  for (Pass& pass : passes_) {
    KV_TRY(observer_.observe(pass, layer, sample(layer), first_token));
    first_token += sampled_tokens(pass.batch().tokens(), std::get<Rows>(key_));
    if (!on_policy_) pass.finish(layer);
  }
  if (keeps_ && layer + 1 == config.layers) {
    samples_ = study_.notes().samples[key_] = std::move(own_);
  }
  return {};
}

void Calibration::go_on(int layer, std::span<const Segment> compacted) {
  for (Pass& pass : passes_) {
    for (int head = 0; head < std::ssize(compacted); ++head) {
      observer_.show(pass, layer, head, compacted[head]);
    }
    pass.attend(layer);
    pass.finish(layer);
  }
}

}  // namespace kvkeep::compact
