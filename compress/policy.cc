#include "compress/policy.h"

#include <algorithm>
#include <cmath>

#include "compress/compact/compact.h"
#include "compress/quant.h"
#include "compress/split.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

constexpr std::string_view kFull = "full";

struct Method {
  std::string_view name;
  std::string_view form;
  StagePointer (*parse)(std::string_view arguments);
};

// In the order in which their stages run.
constexpr Method kMethods[] = {
    {"quant", kQuantForm, parse_quant},
};

Error invalid(std::string_view text, std::string_view cause) {
  std::string forms = fmt::format("{}; {}", kFull, compact::kForms);
  for (const Method& method : kMethods) forms += fmt::format("; {}", method.form);
  return fail(ErrorCode::kInvalid, "the policy {} {}. The valid forms, joined by +, are: {}",
              json_quoted(text), cause, forms);
}

Status in_layer(const Status& status, int layer) {
  return status.ok() ? status : status.error().within(fmt::format("layer {}", layer));
}

}  // namespace

Result<Policy> Policy::parse(std::string_view text) {
  Policy policy;
  const Method* earliest = std::begin(kMethods);
  for (const std::string_view part : split(text, '+')) {
    if (part == kFull) continue;
    const std::string_view name = part.substr(0, part.find(':'));
    const std::string_view arguments = part.substr(std::min(part.size(), name.size() + 1));
    if (const std::optional<compact::Method> compaction = compact::find_method(name)) {
      if (!policy.text_.empty()) return invalid(text, "has a stage twice or out of order");
      policy.compaction_ = compact::parse_settings(*compaction, arguments);
      if (!policy.compaction_) return invalid(text, fmt::format("has wrong settings for {}", name));
      policy.text_ = policy.compaction_->text();
      continue;
    }
    const Method* method = std::ranges::find(kMethods, name, &Method::name);
    if (method == std::end(kMethods)) return invalid(text, "names an unknown method");
    if (method < earliest) return invalid(text, "has a stage twice or out of order");
    earliest = method + 1;

    const StagePointer stage = method->parse(arguments);
    if (stage == nullptr) return invalid(text, fmt::format("has wrong settings for {}", name));
    if (!policy.text_.empty()) policy.text_ += '+';
    policy.text_ += stage->text();
    policy.stages_.push_back(stage);
  }
  if (policy.text_.empty()) policy.text_ = kFull;
  return policy;
}

Status Policy::apply(KvCache& cache, const Progress& progress) const {
  if (compacts()) {
    return fail(ErrorCode::kInvalid, "the policy {} needs a context to calibrate on", text_);
  }
  return apply_stages(cache, progress);
}

Status Policy::apply_stages(KvCache& cache, const Progress& progress) const {
  for (int layer = 0; layer < cache.layers(); ++layer) {
    KV_TRY(progress("compress", layer, cache.layers()));
    KV_TRY(apply_to_layer(cache, layer));
  }
  return progress("compress", cache.layers(), cache.layers());
}

Status Policy::apply(KvCache& cache, Study& study, const Progress& progress) const {
  if (compaction_) {
    SegmentView head{.format = exact_format(cache.shape()), .entries = 1};
    head.format.biased = true;
    const SegmentFormat format = predict(head).front().format;
    KV_TRY(compact::compact_cache(cache, study, *compaction_, format, progress));
  }
  return apply_stages(cache, progress);
}

Status Policy::apply_to_layer(KvCache& cache, int layer) const {
  cache.close(layer);
  for (const StagePointer& stage : stages_) KV_TRY(in_layer(stage->apply(cache, layer), layer));
  return {};
}

Sealer Policy::sealer() const {
  return [stages = stages_](KvCache& cache, int layer) -> Status {
    for (const StagePointer& stage : stages) KV_TRY(in_layer(stage->seal(cache, layer), layer));
    return {};
  };
}

SegmentView Policy::compacted_head(const HeadShape& shape, int tokens) const {
  SegmentView head{.format = exact_format(shape), .entries = tokens};
  if (compaction_ && compaction_->share(tokens) < 1) {
    head.format.biased = !compaction_->portable;
    head.entries = std::ceil(compaction_->share(tokens) * tokens);
  }
  return head;
}

std::vector<SegmentView> Policy::predict(SegmentView head) const {
  std::vector<SegmentView> views = {head};
  for (const StagePointer& stage : stages_) views = stage->predict(views);
  return views;
}

size_t Policy::predict_bytes(const ModelConfig& config, int tokens) const {
  size_t bytes = 0;
  for (const SegmentView& view : predict(compacted_head(config.heads, tokens)))
    bytes += true_bytes(view.format, view.entries);
  return bytes * config.layers * config.heads.kv_heads;
}

}  // namespace kvkeep
