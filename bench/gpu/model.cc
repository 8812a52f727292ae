#include "bench/gpu/model.h"

#include "compress/quant/model_calibration.h"
#include "compress/speed.h"

namespace kvkeep {
namespace {

constexpr int kDecodeSteps = 256;  // Enough to seal tiles and to capture graphs anew.

double step_bytes(const Model& model) {
  size_t bytes = 0;
  const auto add = [&](const Weights& weights) {
    for (const Matrix& part : weights.parts) bytes += part.bytes();
  };
  add(model.head);
  for (const LayerWeights& layer : model.layers) {
    for (const Weights* weights :
         {&layer.qkv, &layer.attention_output, &layer.gate_up, &layer.down}) {
      add(*weights);
    }
  }
  return static_cast<double>(bytes);
}

}  // namespace

Status ModelMeasures::load(const std::string& folder) {
  if (folder == folder_) return {};
  KV_ASSIGN(const ModelConfig config, read_model_config(folder));
  model_ = {};
  KV_ASSIGN(model_, random_model(device_, config));
  set_neutral_calibration(model_);
  folder_ = folder;
  return {};
}

Result<Measured> ModelMeasures::decode(const std::string& folder, const std::string& policy,
                                       int depth, int batch) {
  KV_TRY(load(folder));
  KV_ASSIGN(const Policy parsed, Policy::parse(policy));
  KV_ASSIGN(const KvCache context, random_cache(model_, parsed, depth));
  Forward forward(model_, kGpuChunkTokens);
  KV_ASSIGN(const double rate, time_decode(forward, context, parsed, kDecodeSteps, batch));
  return Measured{batch / rate, step_bytes(model_) + static_cast<double>(context.bytes())};
}

Result<Measured> ModelMeasures::prefill(const std::string& folder, int tokens) {
  KV_TRY(load(folder));
  Forward forward(model_, kGpuChunkTokens);
  KV_ASSIGN(const double seconds, median_seconds(3, [&]() -> Result<double> {
              KV_ASSIGN(const double rate, time_prefill(forward, tokens));
              return tokens / rate;
            }));
  return Measured{seconds, step_bytes(model_)};
}

Result<Measured> ModelMeasures::compress(const std::string& folder, const std::string& policy,
                                         int tokens) {
  KV_TRY(load(folder));
  KV_ASSIGN(const Policy parsed, Policy::parse(policy));
  KV_ASSIGN(const Policy full, Policy::parse("full"));
  double bytes = 0;
  KV_ASSIGN(const double seconds, median_seconds(3, [&]() -> Result<double> {
              KV_ASSIGN(KvCache cache, random_cache(model_, full, tokens));
              bytes = static_cast<double>(cache.bytes());
              KV_TRY(device_.finish());
              return seconds_of([&] { return parsed.apply(model_, cache); });
            }));
  return Measured{seconds, bytes};
}

}  // namespace kvkeep
