#include "compress/compact/forecast.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/compact/device_floats.h"

namespace kvkeep::compact {
namespace {

constexpr int kTrialEntries = kTileSlots;
constexpr int kGainProbes = 32;
// An early error has more layers to grow in. This is the logarithm of what the first layer's counts
// for against the last's, as measured on the tuning documents of docs/compaction.md.
constexpr double kDepthDiscount = 2.5;

double squared_norm(std::span<const float> vector) {
  return std::transform_reduce(vector.begin(), vector.end(), vector.begin(), 0.0);
}

// Sends differences between the block's outputs, a head at a time, through the output projection.
Result<std::vector<double>> measure_gains(const Model& model, const Sample& sample, int layer) {
  const HeadShape shape = model.config.heads;
  Device& device = *model.device;
  const size_t part = shape.group() * shape.head_size;
  const size_t width = shape.kv_heads * part;
  const size_t hidden = model.config.hidden_size;
  const int probes = shape.kv_heads * kGainProbes;

  std::vector<float> inputs(probes * width);
  for (int probe = 0; probe < probes; ++probe) {
    const size_t offset = probe / kGainProbes * part;
    const int token = probe % kGainProbes * sample.tokens / kGainProbes;
    const float* one = &sample.block.outputs[token * width + offset];
    const float* other =
        &sample.block.outputs[(token + sample.tokens / 3 + 1) % sample.tokens * width + offset];
    std::transform(one, one + part, other, &inputs[probe * width + offset], std::minus());
  }
  Activations sent;
  Activations received;
  KV_TRY(upload_floats(device, inputs, sent));
  KV_TRY(received.reserve(device, probes * hidden));
  device.project({.input = sent.data(),
                  .tokens = probes,
                  .weights = &model.layers[layer].attention_output,
                  .output = received.data()});
  std::vector<float> responses;
  KV_TRY(download_floats(device, received.data(), probes * hidden, responses));

  std::vector<double> gains;
  for (int head = 0; head < shape.kv_heads; ++head) {
    const auto energy = [&](std::span<const float> rows, size_t size) {
      return squared_norm(rows.subspan(head * kGainProbes * size, kGainProbes * size)) + 1e-30;
    };
    gains.push_back(energy(responses, hidden) / energy(inputs, width));
  }
  return gains;
}

// The median, since a few tokens have huge hidden states.
Result<double> usual_squared_norm(const Model& model, const Batch& batch) {
  const size_t size = model.config.hidden_size;
  const size_t tokens = batch.tokens();
  std::vector<float> hidden;
  KV_TRY(download_floats(*model.device, batch.hidden(), tokens * size, hidden));
  std::vector<double> norms;
  for (size_t token = 0; token < tokens; ++token) {
    norms.push_back(squared_norm(std::span(hidden).subspan(token * size, size)));
    if (!std::isfinite(norms.back())) {
      return fail(ErrorCode::kInvalid, "a hidden state is not finite");
    }
  }
  std::ranges::nth_element(norms, norms.begin() + tokens / 2);
  return norms[tokens / 2] + 1e-30;
}

// The block has `scale` times the trial's entries and queries. So each entry of the trial stands
// for as many, which other passages' queries make a little dearer. But a head whose attention is
// even needs only a few entries, to hold a share of the softmax that grows with the block.
void add_bids(std::span<const float> scores, double gain, double scale, int layer,
              std::vector<Bid>& bids) {
  for (const float score : scores) bids.push_back({score * gain * std::sqrt(scale), scale, layer});
  bids.push_back({std::ranges::max(scores) * gain * std::pow(scale, 3), kSlotStep, layer});
}

}  // namespace

Result<Forecast> make_forecast(const Study& study, const Body& body, Block block, LayerFit& fit) {
  const Model& model = study.forward().model();
  const int entries = std::min(block.entries, kTrialEntries);
  const Block trial{block.first + (block.entries - entries) / 2 / kTileSlots * kTileSlots, entries};
  const Settings settings;
  KV_ASSIGN(const Requests requests, make_requests(study, body, trial, settings.queries));
  KV_ASSIGN(Pass pass, Pass::begin(study.forward(), body.cache(model, body.entries()), requests));
  Observer observer(model, body, trial, Rows::kAll);
  Sample sample;
  sample.resize(pass.batch().tokens(), model.config.heads);

  Forecast forecast;
  for (int layer = 0; layer < model.config.layers; ++layer) {
    KV_TRY(observer.observe(pass, layer, sample));
    pass.finish(layer);
    KV_ASSIGN(const std::vector<double> gains, measure_gains(model, sample, layer));
    KV_ASSIGN(const double norm, usual_squared_norm(model, pass.batch()));
    KV_TRY(fit.load(settings, sample, body.slices(layer, trial)));
    KV_ASSIGN(const std::vector<float> scores, fit.score());
    const double discount = std::exp(-kDepthDiscount * layer / model.config.layers);
    for (size_t head = 0; head < gains.size(); ++head) {
      const double gain = forecast.gains.emplace_back(gains[head] * discount / norm);
      add_bids(std::span(scores).subspan(head * entries, entries), gain,
               static_cast<double>(block.entries) / entries, layer, forecast.bids);
    }
  }
  std::ranges::stable_sort(forecast.bids, std::greater(), &Bid::worth);
  return forecast;
}

}  // namespace kvkeep::compact
