#include "compress/portable/key_fit.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "base/thread_pool.h"
#include "compress/compact/device_floats.h"
#include "compress/portable/entries.h"
#include "kernels/cpu/descent.h"

namespace kvkeep::portable {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Map<const Eigen::RowVectorXf>;

constexpr float kLog2E = std::numbers::log2e_v<float>;
// Each query is asked again up to this many positions later, or the keys would fit its place.
constexpr int kMostDelay = 128;
// A smaller share of a softmax is lost in the rounding of the outputs.
constexpr float kLeastShare = 1e-4F;
constexpr float kLeastChance = 0.01F;
constexpr float kWhiteningRidge = 0.1F;
constexpr int kProbeSteps = 16;
constexpr int kMomentRows = 1024;
// For a head whose error is all of its outputs' variance. Steps shrink with that share, and rates
// with its root: a few heads hold nearly all the error, and large steps would spoil the others.
constexpr float kSteps = 4000;
constexpr float kKeyRate = 0.07F;
constexpr float kValueRate = 0.05F;
constexpr int kLeastSteps = 24;

// The sample's queries at later positions, and what they get from the block there.
struct Delayed {
  std::vector<float> queries;
  compact::Attended block;
};

Result<Delayed> delay(const Model& model, const compact::Sample& sample,
                      std::span<const SegmentView> block) {
  Device& device = *model.device;
  const HeadShape& shape = model.config.heads;
  const size_t width = static_cast<size_t>(shape.query_heads) * shape.head_size;
  Delayed delayed{sample.queries};
  std::vector<float> rows(static_cast<size_t>(sample.tokens) * shape.qkv_width());
  std::minstd_rand random(kMostDelay);
  for (size_t token = 0; token < static_cast<size_t>(sample.tokens); ++token) {
    const std::span queries = std::span(delayed.queries).subspan(token * width, width);
    move_positions(queries, model.config.rope.frequencies,
                   1 + static_cast<int>(random() % kMostDelay));
    std::ranges::copy(queries, &rows[token * shape.qkv_width()]);
  }
  Activations qkv;
  Activations outputs;
  Activations sums;
  const size_t count = sample.block.log_sum_exp.size();
  KV_TRY(compact::upload_floats(device, rows, qkv));
  KV_TRY(outputs.reserve(device, count * shape.head_size));
  KV_TRY(sums.reserve(device, count));
  compact::attend_to(model, qkv.data(), sample.tokens, block, outputs.data(), sums.data());
  KV_TRY(compact::download_floats(device, outputs.data(), count * shape.head_size,
                                  delayed.block.outputs));
  KV_TRY(compact::download_floats(device, sums.data(), count, delayed.block.log_sum_exp));
  return delayed;
}

// One head's rows, to be drawn as often as they depend on the block.
class Lessons {
 public:
  Lessons(const compact::Sample& sample, const HeadShape& shape, int head, const Delayed& delayed)
      : size_(shape.head_size),
        numbers_(Eigen::Index{2} * sample.tokens * shape.group(), 3 * size_) {
    Rest rest;
    for (int index = 0; index < sample.tokens * shape.group(); ++index) {
      const size_t row = static_cast<size_t>(index / shape.group()) * shape.query_heads +
                         head * shape.group() + index % shape.group();
      const float all = sample.all.log_sum_exp[row];
      const float share = std::max(1 - std::exp(sample.block.log_sum_exp[row] - all), kLeastShare);
      rest.output =
          (at(sample.all.outputs, row) - (1 - share) * at(sample.block.outputs, row)) / share;
      rest.log_sum_exp = all + std::log(share);
      add(sample.queries, sample.block, row, rest);
      add(delayed.queries, delayed.block, row, rest);
    }
  }

  // Evenly spaced along the chances, and then shuffled. The weights undo the chances.
  std::vector<cpu::DescentRow> draw(int steps) const {
    const double scale = steps * cpu::kDescentBatch / total_chance_;
    std::vector<cpu::DescentRow> drawn;
    double due = 0.5;
    for (const cpu::DescentRow& row : rows_) {
      for (due += scale / row.weight; due >= 1; --due) drawn.push_back(row);
    }
    std::ranges::shuffle(drawn, std::minstd_rand());
    return drawn;
  }

  double mean_weight() const { return rows_.size() / total_chance_; }

 private:
  // The attention over all but the block.
  struct Rest {
    Eigen::RowVectorXf output;
    float log_sum_exp = 0;
  };

  Row at(const std::vector<float>& rows, size_t row) const { return {&rows[row * size_], size_}; }

  void add(const std::vector<float>& queries, const compact::Attended& block, size_t row,
           const Rest& rest) {
    const float share = 1 / (1 + std::exp(rest.log_sum_exp - block.log_sum_exp[row]));
    auto numbers = numbers_.row(rows_.size());
    numbers << at(queries, row) * (kLog2E / std::sqrt(size_)), rest.output,
        rest.output + share * (at(block.outputs, row) - rest.output);
    rows_.push_back({numbers.data(), numbers.data() + size_, rest.log_sum_exp * kLog2E,
                     numbers.data() + 2 * size_, 1 / (share + kLeastChance)});
    total_chance_ += 1.0 / rows_.back().weight;
  }

  Eigen::Index size_;
  Matrix numbers_;  // Each row's query, the rest's output, and the target.
  std::vector<cpu::DescentRow> rows_;
  double total_chance_ = 0;
};

Matrix stack(std::span<const cpu::DescentRow> rows, const float* cpu::DescentRow::*part, int size) {
  Matrix matrix(kMomentRows, size);
  for (int row = 0; row < kMomentRows; ++row) matrix.row(row) = Row(rows[row].*part, size);
  return matrix;
}

// Summed over the columns, and never zero.
float variance(const Matrix& rows) {
  const Eigen::RowVectorXf mean = rows.colwise().mean();
  return (rows.rowwise() - mean).squaredNorm() / rows.rows() + 1e-20F;
}

Matrix whitening_of(const Matrix& queries) {
  Matrix moments = queries.transpose() * queries / queries.rows();
  moments.diagonal().array() +=
      (kWhiteningRidge * variance(queries) + 1e-4F * moments.trace()) / queries.cols();
  return moments.llt().matrixU().solve(Matrix::Identity(queries.cols(), queries.cols()));
}

void fit_head(const Lessons& lessons, int size, Entries& entries) {
  const std::vector<cpu::DescentRow> probe = lessons.draw(kProbeSteps);
  const Matrix queries = stack(probe, &cpu::DescentRow::query, size);
  const Matrix whitening = whitening_of(queries);
  // The queries' product with this is as near to 1 as can be, so it can carry a bias.
  const Eigen::RowVectorXf unit = queries.colwise().mean() * whitening * whitening.transpose();
  Eigen::Map<Matrix>(entries.keys.data(), entries.count, size) +=
      kLog2E * Row(entries.biases.data(), entries.count).transpose() * unit;

  cpu::Descent descent{.head_size = size,
                       .entries = entries.count,
                       .keys = entries.keys,
                       .values = entries.values,
                       .whitening = {whitening.data(), static_cast<size_t>(whitening.size())},
                       .rows = probe};
  const float error = cpu::descend(descent) / lessons.mean_weight();
  const float missed =
      std::min(1.0F, error / variance(stack(probe, &cpu::DescentRow::target, size)));
  const float spread =
      std::sqrt(variance(Eigen::Map<Matrix>(entries.values.data(), entries.count, size)) / size);
  const std::vector<cpu::DescentRow> rows =
      lessons.draw(std::max(static_cast<int>(kSteps * missed), kLeastSteps));
  descent.rows = rows;
  descent.key_rate = kKeyRate * std::sqrt(missed);
  descent.value_rate = kValueRate * std::sqrt(missed) * spread;
  cpu::descend(descent);
}

}  // namespace

Result<std::vector<Segment>> fit_keys(const Model& model, const compact::Sample& sample,
                                      std::span<const SegmentView> block,
                                      std::span<const Segment> kept, int threads) {
  const HeadShape& shape = model.config.heads;
  KV_ASSIGN(const Delayed delayed, delay(model, sample, block));
  std::vector<Entries> heads;
  for (const Segment& segment : kept) {
    KV_ASSIGN(heads.emplace_back(), download_entries(*model.device, {&segment, 1}));
  }
  ThreadPool(std::min(threads, shape.kv_heads)).run(shape.kv_heads, [&](int head, int /*thread*/) {
    fit_head(Lessons(sample, shape, head, delayed), shape.head_size, heads[head]);
  });
  return upload_entries(*model.device, heads, exact_format(shape));
}

}  // namespace kvkeep::portable
