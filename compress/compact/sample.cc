#include "compress/compact/sample.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "compress/compact/device_floats.h"

namespace kvkeep::compact {
namespace {

// One row in this many goes. With one in two, a number in the text is now and then lost.
constexpr int kThinning = 4;
constexpr float kMostRowsInOne = 16;

// Makes `rest` the attention over both. Returns whether that is finite.
bool merge(const Attended& block, Attended& rest, size_t size) {
  bool finite = true;
  for (size_t row = 0; row < rest.log_sum_exp.size(); ++row) {
    const float ours = block.log_sum_exp[row];
    float& total = rest.log_sum_exp[row];
    total = std::max(ours, total) + std::log1p(std::exp(-std::abs(ours - total)));
    const float share = std::exp(ours - total);
    float* output = &rest.outputs[row * size];
    for (size_t i = 0; i < size; ++i)
      output[i] += share * (block.outputs[row * size + i] - output[i]);
    finite &= std::isfinite(std::reduce(output, output + size, total));
  }
  return finite;
}

}  // namespace

void Sample::resize(int count, const HeadShape& shape) {
  tokens = count;
  const size_t rows = static_cast<size_t>(count) * shape.query_heads;
  for (std::vector<float>* list : {&weights, &block.log_sum_exp, &all.log_sum_exp}) {
    list->resize(rows);
  }
  for (std::vector<float>* list : {&queries, &block.outputs, &all.outputs}) {
    list->resize(rows * shape.head_size);
  }
  scores.clear();
}

int sampled_tokens(int tokens, Rows rows) {
  return rows == Rows::kAll ? tokens : tokens - tokens / kThinning;
}

void Observer::show(Pass& pass, int layer, int head, const Segment& block) const {
  std::vector<Segment> segments = body_.prefix(layer, head);
  segments.push_back(body_.slice(layer, head, {0, block_.first}));
  segments.push_back(block);
  segments.push_back(body_.slice(layer, head, {block_.end(), body_.entries() - block_.end()}));
  pass.show(layer, head, segments);
}

Status Observer::download(const Pass& pass, Attended& to) const {
  const HeadShape shape = model_.config.heads;
  const size_t rows = static_cast<size_t>(pass.batch().tokens()) * shape.query_heads;
  KV_TRY(download_floats(*model_.device, pass.output(), rows * shape.head_size, to.outputs));
  return download_floats(*model_.device, pass.log_sum_exp(), rows, to.log_sum_exp);
}

// Priority sampling (Duffield, Lund and Thorup, 2007), which leaves sums of squares unbiased.
std::vector<Observer::Drawn> Observer::draw(int head, int tokens) const {
  const HeadShape shape = model_.config.heads;
  std::vector<Drawn> drawn;
  for (size_t token = 0; token < static_cast<size_t>(tokens); ++token) {
    for (int member = 0; member < shape.group(); ++member) {
      drawn.push_back({token * shape.query_heads + head * shape.group() + member, 1});
    }
  }
  const size_t count = static_cast<size_t>(sampled_tokens(tokens, rows_)) * shape.group();
  if (count == drawn.size()) return drawn;

  // A query that picks out one entry gets an output far from the mean, and may be its only witness.
  const size_t size = shape.head_size;
  const auto output = [&](size_t row) { return &to_block_.outputs[row * size]; };
  std::vector<float> mean(size);
  const float part = 1.0F / drawn.size();
  for (const Drawn& one : drawn) {
    for (size_t i = 0; i < size; ++i) mean[i] += part * output(one.row)[i];
  }
  std::vector<float> importance(to_block_.log_sum_exp.size());
  for (const Drawn& one : drawn) {
    const float distance =
        std::transform_reduce(mean.begin(), mean.end(), output(one.row), 0.0F, std::plus(),
                              [](float a, float b) { return (a - b) * (a - b); });
    const float share = std::exp(to_block_.log_sum_exp[one.row] - to_all_.log_sum_exp[one.row]);
    importance[one.row] = share * share * distance + 1e-20F;
  }
  // Multiples of the golden ratio are spread more evenly than random numbers.
  double chance = 0;
  for (Drawn& one : drawn) {
    chance = std::fmod(chance + std::numbers::phi, 1.0);
    one.weight = importance[one.row] / chance;
  }
  std::ranges::nth_element(drawn, drawn.begin() + count, std::greater(), &Drawn::weight);
  const float threshold = drawn[count].weight;
  drawn.resize(count);
  for (Drawn& one : drawn) {
    one.weight = std::sqrt(std::clamp(threshold / importance[one.row], 1.0F, kMostRowsInOne));
  }
  return drawn;
}

// The block and the rest are attended to apart, so the sample costs no attention of its own.
Status Observer::observe(Pass& pass, int layer, Sample& sample, int first_token) {
  const HeadShape shape = model_.config.heads;
  const size_t size = shape.head_size;
  Device& device = *model_.device;
  const int tokens = pass.batch().tokens();
  KV_TRY(pass.start(layer));
  attend_to(model_, pass.batch().qkv(), tokens, body_.slices(layer, block_), pass.output(),
            pass.log_sum_exp());
  KV_TRY(download(pass, to_block_));
  for (int head = 0; head < shape.kv_heads; ++head) show(pass, layer, head, {});
  pass.attend(layer);
  KV_TRY(download(pass, to_all_));
  if (!merge(to_block_, to_all_, size)) {
    return fail(ErrorCode::kInvalid, "a key or a value is not finite");
  }
  KV_TRY(device.upload(std::as_bytes(std::span(to_all_.outputs)), pass.output()));
  KV_TRY(download_floats(device, pass.batch().qkv(), size_t{1} * tokens * shape.qkv_width(), qkv_));

  for (int head = 0; head < shape.kv_heads; ++head) {
    size_t place = static_cast<size_t>(first_token) * shape.group();
    for (const auto [from, weight] : draw(head, tokens)) {
      const size_t to =
          place / shape.group() * shape.query_heads + head * shape.group() + place % shape.group();
      ++place;
      const size_t token = from / shape.query_heads;
      std::copy_n(&qkv_[token * shape.qkv_width() + from % shape.query_heads * size], size,
                  &sample.queries[to * size]);
      sample.weights[to] = weight;
      for (const auto& [source, target] :
           {std::pair{&to_block_, &sample.block}, std::pair{&to_all_, &sample.all}}) {
        std::copy_n(&source->outputs[from * size], size, &target->outputs[to * size]);
        target->log_sum_exp[to] = source->log_sum_exp[from];
      }
    }
  }
  return {};
}

}  // namespace kvkeep::compact
