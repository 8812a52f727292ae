#include "compress/quant/head_statistics.h"

#include <algorithm>
#include <cmath>

#include "compress/compact/device_floats.h"

namespace kvkeep {
namespace {

// Undoes RoPE's rotation to one position.
class TurnBack {
 public:
  TurnBack(std::span<const float> frequencies, int position) : turned_(2 * frequencies.size()) {
    for (const float frequency : frequencies) {
      cosines_.push_back(std::cos(position * frequency));
      sines_.push_back(std::sin(position * frequency));
    }
  }

  std::span<const float> operator()(std::span<const float> x) {
    const size_t pairs = sines_.size();
    for (size_t i = 0; i < pairs; ++i) {
      turned_[i] = x[i] * cosines_[i] + x[i + pairs] * sines_[i];
      turned_[i + pairs] = x[i + pairs] * cosines_[i] - x[i] * sines_[i];
    }
    return turned_;
  }

 private:
  std::vector<float> cosines_, sines_, turned_;
};

}  // namespace

HeadStatistics::HeadStatistics(const ModelConfig& config, int kv_head)
    : config_(&config),
      kv_head_(kv_head),
      queries_(config.heads.head_size),
      keys_(config.heads.head_size),
      values_(config.heads.head_size),
      oscar_queries_(config.heads.head_size),
      oscar_values_(config.heads.head_size) {}

std::span<const float> HeadStatistics::vector_of(std::span<const float> qkv, int token,
                                                 int head) const {
  const size_t size = config_->heads.head_size;
  return qkv.subspan(static_cast<size_t>(token) * config_->heads.qkv_width() + head * size, size);
}

void HeadStatistics::add(std::span<const float> qkv, double weight) {
  weight_ = weight;
  add_queries(qkv);
  add_keys(qkv);
  add_values(qkv);
}

void HeadStatistics::add_queries(std::span<const float> qkv) {
  const HeadShape& shape = config_->heads;
  for (int token = kUnusualTokens; token < std::ssize(qkv) / shape.qkv_width(); ++token) {
    TurnBack turn_back(config_->rope.frequencies, token);
    for (int i = 0; i < shape.group(); ++i) {
      const std::span<const float> query = vector_of(qkv, token, kv_head_ * shape.group() + i);
      oscar_queries_.add(query, weight_);
      queries_.add(turn_back(query), weight_);
    }
  }
}

void HeadStatistics::add_keys(std::span<const float> qkv) {
  const HeadShape& shape = config_->heads;
  const int tokens = std::ssize(qkv) / shape.qkv_width();
  const auto key = [&](int token) { return vector_of(qkv, token, shape.query_heads + kv_head_); };
  std::vector<float> deviation(shape.head_size);
  for (int first = kUnusualTokens; first < tokens; first += kTileSlots) {
    const int end = std::min(tokens, first + kTileSlots);
    std::vector<float> mean(shape.head_size);
    for (int token = first; token < end; ++token) {
      std::ranges::transform(mean, key(token), mean.begin(),
                             [&](float sum, float x) { return sum + x / (end - first); });
    }
    TurnBack turn_back(config_->rope.frequencies, first);
    for (int token = first; token < end; ++token) {
      std::ranges::transform(key(token), mean, deviation.begin(), std::minus());
      keys_.add(turn_back(deviation), weight_);
    }
  }
}

void HeadStatistics::add_values(std::span<const float> qkv) {
  const HeadShape& shape = config_->heads;
  const std::vector<double> queries = oscar_queries_.mean();
  for (int token = kUnusualTokens; token < std::ssize(qkv) / shape.qkv_width(); ++token) {
    const int key_head = shape.query_heads + kv_head_;
    const std::span<const float> value = vector_of(qkv, token, key_head + shape.kv_heads);
    values_.add(value, weight_);
    oscar_values_.add(value, weight_ * square_under(queries, vector_of(qkv, token, key_head)));
  }
}

HeadMoments HeadStatistics::moments(std::span<const std::vector<double>> outputs) {
  const auto averaged = [&](Moment& moment) {
    return averaged_over_positions(moment.mean(), config_->rope.frequencies, config_->window);
  };
  std::vector<double> output_sum(outputs.front().size());
  for (const std::vector<double>& output : outputs) {
    std::ranges::transform(output_sum, output, output_sum.begin(), std::plus());
  }
  return {config_->heads.head_size, averaged(queries_),    averaged(keys_),     output_sum,
          values_.mean(),           oscar_queries_.mean(), oscar_values_.mean()};
}

// Projecting unit vectors reads the weights wherever they are, and whatever their type.
Result<std::vector<std::vector<double>>> output_moments(const Model& model, int layer,
                                                        ThreadPool& pool) {
  const HeadShape& shape = model.config.heads;
  const size_t inputs = static_cast<size_t>(shape.query_heads) * shape.head_size;
  const size_t hidden = model.config.hidden_size;
  std::vector<float> floats(inputs * inputs);
  for (size_t i = 0; i < inputs; ++i) floats[i * inputs + i] = 1;
  Activations units, columns;
  KV_TRY(compact::upload_floats(*model.device, floats, units));
  KV_TRY(columns.reserve(*model.device, inputs * hidden));
  model.device->project({.input = units.data(),
                         .tokens = static_cast<int>(inputs),
                         .weights = &model.layers[layer].attention_output,
                         .output = columns.data()});
  KV_TRY(compact::download_floats(*model.device, columns.data(), inputs * hidden, floats));

  std::vector<std::vector<double>> moments(shape.query_heads);
  pool.run(shape.query_heads, [&](size_t head, int /*thread*/) {
    Moment moment(shape.head_size);
    std::vector<float> row(shape.head_size);
    for (size_t output = 0; output < hidden; ++output) {
      for (size_t i = 0; i < row.size(); ++i) {
        row[i] = floats[(head * row.size() + i) * hidden + output];
      }
      moment.add(row);
    }
    moments[head] = moment.mean();
    for (double& cell : moments[head]) cell *= hidden;
  });
  return moments;
}

}  // namespace kvkeep
