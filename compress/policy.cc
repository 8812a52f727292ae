#include "compress/policy.h"

#include <algorithm>
#include <cmath>

#include "compress/compact/compact.h"
#include "compress/quant/kvarn.h"
#include "compress/quant/oscar.h"
#include "compress/quant/quant.h"
#include "compress/split.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

constexpr std::string_view kFull = "full";

struct Method {
  std::string_view name;
  std::string_view form;
  TilingPointer (*parse)(std::string_view arguments);
};

// One of these may follow a compaction, or stand alone.
constexpr Method kMethods[] = {
    {"quant", kQuantForm, parse_quant},
    {"kvarn", kKvarnForm, parse_kvarn},
    {"oscar", kOscarForm, parse_oscar},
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
    if (policy.tiling_) return invalid(text, "has a stage twice or out of order");
    policy.tiling_ = method->parse(arguments);
    if (!policy.tiling_) return invalid(text, fmt::format("has wrong settings for {}", name));
    if (!policy.text_.empty()) policy.text_ += '+';
    policy.text_ += policy.tiling_->text();
  }
  if (policy.text_.empty()) policy.text_ = kFull;
  return policy;
}

Status Policy::apply(const Model& model, KvCache& cache, const Progress& progress) const {
  if (compacts()) {
    return fail(ErrorCode::kInvalid, "the policy {} needs a context to calibrate on", text_);
  }
  return quantize(model, cache, progress);
}

Status Policy::apply(KvCache& cache, Study& study, const Progress& progress) const {
  const Model& model = study.forward().model();
  if (compaction_) {
    std::vector<Coding> rounding;
    if (tiling_ && tiling_->on_device()) {
      KV_ASSIGN(rounding, codings(model, progress));
    }
    KV_TRY(compact::compact_cache(cache, study, *compaction_, rounding, progress));
  }
  return quantize(model, cache, progress);
}

Status Policy::quantize(const Model& model, KvCache& cache, const Progress& progress) const {
  KV_ASSIGN(const Sealer quantize_layer, quantizer(model, progress));
  for (int layer = 0; layer < cache.layers(); ++layer) {
    KV_TRY(progress("compress", layer, cache.layers()));
    KV_TRY(quantize_layer(cache, layer));
  }
  return progress("compress", cache.layers(), cache.layers());
}

Result<std::vector<Coding>> Policy::codings(const Model& model, const Progress& progress) const {
  if (!tiling_) return std::vector<Coding>();
  const Calibration* calibration = nullptr;
  if (tiling_->calibrated() && model.calibration) {
    KV_ASSIGN(calibration, model.calibration(model, progress));
  }
  return tiling_->codings(model.config.layers * model.config.heads.kv_heads, calibration);
}

Result<Sealer> Policy::quantizer(const Model& model, const Progress& progress) const {
  KV_ASSIGN(std::vector<Coding> all, codings(model, progress));
  return Sealer([tiling = tiling_, all = std::move(all)](KvCache& cache, int layer) -> Status {
    cache.close(layer);
    return tiling ? in_layer(tiling->apply(cache, layer, all), layer) : Status();
  });
}

// Most answers end before they fill a tile, and so never ask for the calibration.
Sealer Policy::sealer(const Model& model) const {
  if (!tiling_) return nullptr;
  return [policy = *this, &model, all = std::make_shared<std::vector<Coding>>()](
             KvCache& cache, int layer) -> Status {
    if (all->empty()) {
      KV_ASSIGN(*all, policy.codings(model, no_progress));
    }
    return in_layer(policy.tiling_->seal(cache, layer, *all), layer);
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

size_t Policy::predict_bytes(const ModelConfig& config, int tokens) const {
  const SegmentView head = compacted_head(config.heads, tokens);
  const int heads = config.layers * config.heads.kv_heads;
  return tiling_ ? tiling_->predict_bytes(head, heads)
                 : true_bytes(head.format, head.entries) * heads;
}

}  // namespace kvkeep
