// Every row's weights are shares of the softmax that the model really takes, over the template and
// the request too. So a row counts for as much as it depends on the block, and errors are those of
// the head's output.
#include "compress/compact/layer_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/compact/device_floats.h"

namespace kvkeep::compact {
namespace {

constexpr double kPublishedRidge = 0.01;
constexpr double kPublishedRefitRidge = 1e-5;  // The papers have none, but pseudo-inverses.
constexpr double kPublishedBias = 3;
// Ours are relative to each entry's own diagonal, with kRidgeFloor of the mean added.
constexpr double kRankingRidge = 0.01;
constexpr double kBiasRidge = 0.1;
constexpr double kValueRidge = 0.01;
constexpr double kRidgeFloor = 0.003;
constexpr double kLowestBias = -3;
constexpr double kHighestBias = 8;  // So that one entry can stand for a whole block.
constexpr int kBoxRounds = 16;
// A smaller share of a softmax is lost in the rounding of the outputs.
constexpr float kLeastShare = 1e-4F;

// Minimises the residual of one target with every coefficient from `low` to `high`.
std::vector<double> solve_in_box(LeastSquares& system, double low, double high) {
  const int entries = system.entries();
  LeastSquares free = system;
  free.solve();
  std::vector<double> solution(entries);
  for (int i = 0; i < entries; ++i) solution[i] = std::clamp(free.targets(i)[0], low, high);

  // Coordinate descent. Row i's part left of the diagonal is added up as the rows above go by.
  for (int round = 0; round < kBoxRounds; ++round) {
    std::vector<double> above(entries);
    for (int i = 0; i < entries; ++i) {
      const double* row = &system.at(i, i) - i;
      const double below =
          std::transform_reduce(row + i + 1, row + entries, solution.data() + i + 1, 0.0);
      solution[i] = std::clamp((system.targets(i)[0] - above[i] - below) / row[i], low, high);
      for (int j = i + 1; j < entries; ++j) above[j] += row[j] * solution[i];
    }
  }
  return solution;
}

// Rounds the values one after another, with the later ones making up for each error.
void round_values(LeastSquares& system, HostSegment& tiled) {
  std::vector<double> error(tiled.shape().format.head_size);
  for (int entry = 0; entry < tiled.entries(); ++entry) {
    const std::span<const double> value = system.targets(entry);
    tiled.set_value(entry, value);
    tiled.get_value(entry, error);
    std::ranges::transform(value, error, error.begin(), std::minus());
    system.feed_back(entry, error);
  }
}

}  // namespace

template <class Visit>
void LayerFit::for_rows(int head, const Visit& visit) const {
  for (size_t token = 0; token < static_cast<size_t>(sample_->tokens); ++token) {
    for (int member = 0; member < shape_.group(); ++member) {
      visit(token * shape_.query_heads + head * shape_.group() + member);
    }
  }
}

// For those that have entries.
template <class Work>
void LayerFit::for_heads(std::span<const HostSegment> heads, const Work& work) {
  pool_.run(shape_.kv_heads, [&](int head, int /*thread*/) {
    if (heads[head].entries() > 0) work(head);
  });
}

Status LayerFit::load(const Settings& settings, const Sample& sample,
                      std::vector<SegmentView> block) {
  settings_ = &settings;
  sample_ = &sample;
  block_ = std::move(block);
  const size_t rows = sample.weights.size();
  for (std::vector<float>* list : {&shares_, &masses_, &levels_}) list->resize(rows);
  for (size_t row = 0; row < rows; ++row) {
    shares_[row] = std::exp(sample.block.log_sum_exp[row] - whole().log_sum_exp[row]);
    masses_[row] = shares_[row] * sample.weights[row];
    levels_[row] = whole().log_sum_exp[row] - std::log(sample.weights[row]);
  }

  const size_t width = shape_.query_heads * shape_.head_size;
  floats_.resize(static_cast<size_t>(sample.tokens) * shape_.qkv_width());
  for (size_t token = 0; token < static_cast<size_t>(sample.tokens); ++token) {
    std::copy_n(&sample.queries[token * width], width, &floats_[token * shape_.qkv_width()]);
  }
  return upload_floats(*model_.device, floats_, qkv_);
}

Result<std::vector<float>> LayerFit::score() {
  Device& device = *model_.device;
  std::vector<float> scores(block_.size() * block_.front().entries);
  KV_TRY(upload_floats(device, levels_, shifts_));
  KV_TRY(upload_floats(device, whole().outputs, targets_));
  KV_TRY(device.score({.weights = {shape_, sample_->tokens, qkv_.data(), shifts_.data(), block_},
                       .kind = settings_->method == Method::kSurgeon ? Scoring::Kind::kRemoval
                                                                     : Scoring::Kind::kSquares,
                       .outputs = targets_.data(),
                       .scores = scores}));
  if (!std::isfinite(std::reduce(scores.begin(), scores.end()))) {
    return fail(ErrorCode::kInvalid, "a key or a value is not finite");
  }
  return scores;
}

LayerFit::Spread LayerFit::spread(int head) const {
  const size_t size = shape_.head_size;
  Spread spread{std::vector<double>(size)};
  std::vector<double> squares(size);
  double total = 1e-30;
  for_rows(head, [&](size_t row) {
    const double weight = masses_[row] * masses_[row];
    const float* output = &whole().outputs[row * size];
    for (size_t i = 0; i < size; ++i) {
      spread.centre[i] += weight * output[i];
      squares[i] += weight * output[i] * output[i];
    }
    total += weight;
  });
  for (size_t i = 0; i < size; ++i) {
    spread.centre[i] = settings_->published ? 0 : spread.centre[i] / total;
    spread.radius += squares[i] / total - spread.centre[i] * spread.centre[i];
  }
  spread.radius = std::sqrt(std::max(spread.radius, 0.0));
  return spread;
}

// `prior` is [entries][targets]: the coefficients that the ridge pulls towards.
void LayerFit::add_ridge(LeastSquares& system, double strength,
                         const std::vector<double>& prior) const {
  double mean = 1e-20;
  for (int i = 0; i < system.entries(); ++i) mean += system.at(i, i) / system.entries();
  for (int i = 0; i < system.entries(); ++i) {
    const double ridge =
        strength * (settings_->published ? mean : system.at(i, i) + kRidgeFloor * mean);
    system.at(i, i) += ridge;
    const std::span<double> targets = system.targets(i);
    for (size_t j = 0; j < targets.size() && !settings_->published; ++j) {
      targets[j] += ridge * prior[i * targets.size() + j];
    }
  }
}

Result<std::vector<HostSegment>> LayerFit::gather(std::span<const std::vector<int>> entries) const {
  std::vector<HostSegment> heads;
  for (int head = 0; head < shape_.kv_heads; ++head) {
    SegmentView view = block_[head];
    if (entries[head].empty()) view.entries = 0;
    KV_ASSIGN(const HostSegment all, HostSegment::download(*model_.device, view));
    heads.push_back(all.gather(entries[head]));
  }
  return heads;
}

// With the targets in floats_.
Status LayerFit::correlate(std::span<const HostSegment> heads, std::span<const float> shifts,
                           int width) {
  Device& device = *model_.device;
  size_t count = 0;
  for (const HostSegment& head : heads)
    count += size_t{1} * head.entries() * (head.entries() + width);
  products_.resize(count);
  KV_ASSIGN(const std::vector<Segment> segments, upload(device, heads));
  KV_TRY(upload_floats(device, shifts, shifts_));
  KV_TRY(upload_floats(device, floats_, targets_));
  const std::vector<SegmentView> views = views_of(segments);
  KV_TRY(device.correlate({{shape_, sample_->tokens, qkv_.data(), shifts_.data(), views},
                           targets_.data(),
                           width,
                           products_}));
  return {};
}

LeastSquares LayerFit::system(std::span<const HostSegment> heads, int head, int width,
                              int targets) const {
  size_t offset = 0;
  for (const HostSegment& other : heads.first(head)) {
    offset += size_t{1} * other.entries() * (other.entries() + width);
  }
  return {std::span(products_).subspan(offset), heads[head].entries(), width, targets};
}

// The targets are the block's part of the output, and its share of the softmax. An error in the
// share moves the output by about the radius.
Result<std::vector<Ranking>> LayerFit::rank(std::span<const std::vector<int>> pools) {
  const int size = shape_.head_size;
  const int width = size + kSlotStep;
  std::vector<Spread> spreads(shape_.kv_heads);
  KV_ASSIGN(const std::vector<HostSegment> heads, gather(pools));
  floats_.assign(shares_.size() * width, 0);
  for_heads(heads, [&](int head) {
    spreads[head] = spread(head);
    const std::vector<float> centre(spreads[head].centre.begin(), spreads[head].centre.end());
    for_rows(head, [&](size_t row) {
      float* target = &floats_[row * width];
      const float* output = &sample_->block.outputs[row * size];
      const float mass = masses_[row];
      for (int i = 0; i < size; ++i) target[i] = mass * (output[i] - centre[i]);
      target[size] = mass * spreads[head].radius;
    });
  });
  KV_TRY(correlate(heads, levels_, width));

  std::vector<Ranking> rankings(shape_.kv_heads);
  for_heads(heads, [&](int head) {
    std::vector<double> prior(heads[head].entries() * (size + 1), spreads[head].radius);
    for (int entry = 0; entry < heads[head].entries(); ++entry) {
      const std::span value = std::span(prior).subspan(entry * (size + 1), size);
      heads[head].get_value(entry, value);
      std::ranges::transform(value, spreads[head].centre, value.begin(), std::minus());
    }
    LeastSquares problem = system(heads, head, width, size + 1);
    add_ridge(problem, settings_->published ? kPublishedRidge : kRankingRidge, prior);
    problem.solve();
    rankings[head] = problem.eliminate();
    for (int& entry : rankings[head].entries) entry = pools[head][entry];
  });
  return rankings;
}

Status LayerFit::fit_biases(std::vector<HostSegment>& heads) {
  const bool published = settings_->published;
  floats_.assign(shares_.size() * kSlotStep, 0);
  for (size_t row = 0; row < shares_.size(); ++row) floats_[row * kSlotStep] = masses_[row];
  KV_TRY(correlate(heads, levels_, kSlotStep));
  for_heads(heads, [&](int head) {
    LeastSquares problem = system(heads, head, kSlotStep, 1);
    add_ridge(problem, published ? kPublishedRefitRidge : kBiasRidge,
              std::vector<double>(problem.entries(), 1));
    const std::vector<double> weights =
        solve_in_box(problem, std::exp(published ? -kPublishedBias : kLowestBias),
                     std::exp(published ? kPublishedBias : kHighestBias));
    for (int i = 0; i < problem.entries(); ++i) heads[head].set_bias(i, std::log(weights[i]));
  });
  return {};
}

// Through the softmax as it now is, the kept values must give the output, less what the entries
// outside the block add to it.
Result<std::vector<LeastSquares>> LayerFit::fit_values(std::vector<HostSegment>& heads) {
  Device& device = *model_.device;
  const size_t size = shape_.head_size;
  KV_ASSIGN(const std::vector<Segment> segments, upload(device, heads));
  std::vector<SegmentView> views = views_of(segments);
  for (int head = 0; head < shape_.kv_heads; ++head) {
    if (views[head].entries > 0) continue;
    views[head] = block_[head];  // Attention needs an entry. The head's results aren't used.
    views[head].entries = 1;
  }
  KV_TRY(targets_.reserve(device, shares_.size() * size));
  KV_TRY(shifts_.reserve(device, shares_.size()));
  attend_to(model_, qkv_.data(), sample_->tokens, views, targets_.data(), shifts_.data());
  std::vector<float> shifts;
  KV_TRY(download_floats(device, shifts_.data(), shares_.size(), shifts));

  floats_.resize(shares_.size() * size);
  for_heads(heads, [&](int head) {
    for_rows(head, [&](size_t row) {
      float scale = 0;  // Of the rest's part of the output.
      if (const float rest = 1 - shares_[row]; rest > kLeastShare) {
        const float total = rest + std::exp(shifts[row] - whole().log_sum_exp[row]);
        shifts[row] = whole().log_sum_exp[row] + std::log(total);
        scale = 1 / total;
      }
      const float weight = sample_->weights[row];
      shifts[row] -= std::log(weight);
      const float of_all = weight * (1 - scale);
      const float of_block = scale * masses_[row];
      std::ranges::transform(
          std::span(whole().outputs).subspan(row * size, size),
          std::span(sample_->block.outputs).subspan(row * size, size), &floats_[row * size],
          [=](float all, float block) { return of_all * all + of_block * block; });
    });
  });
  KV_TRY(correlate(heads, shifts, size));

  std::vector<LeastSquares> problems;
  problems.reserve(heads.size());
  for (int head = 0; head < shape_.kv_heads; ++head)
    problems.push_back(system(heads, head, size, size));
  for_heads(heads, [&](int head) {
    std::vector<double> prior(heads[head].entries() * size);
    for (int entry = 0; entry < heads[head].entries(); ++entry) {
      heads[head].get_value(entry, std::span(prior).subspan(entry * size, size));
    }
    add_ridge(problems[head], settings_->published ? kPublishedRefitRidge : kValueRidge, prior);
    problems[head].solve();
    for (int entry = 0; entry < heads[head].entries(); ++entry) {
      heads[head].set_value(entry, problems[head].targets(entry));
    }
  });
  return problems;
}

Result<std::vector<Segment>> LayerFit::refit(std::span<const std::vector<int>> kept,
                                             std::span<const Coding> codings) {
  Device& device = *model_.device;
  KV_ASSIGN(std::vector<HostSegment> heads, gather(kept));
  const bool rounds = !codings.empty() && settings_->rounding && settings_->values &&
                      !std::ranges::all_of(kept, &std::vector<int>::empty);
  std::vector<HostSegment> tiled;
  if (rounds) {
    KV_ASSIGN(tiled, quantize(device, heads, codings));
    for_heads(heads, [&](int head) { heads[head].take_keys(tiled[head]); });
  }
  if (settings_->biases) KV_TRY(fit_biases(heads));
  if (!settings_->values) return upload(device, heads);
  KV_ASSIGN(std::vector<LeastSquares> problems, fit_values(heads));
  if (!rounds) return upload(device, heads);

  // This gives the new values their ranges.
  KV_ASSIGN(std::vector<HostSegment> result, quantize(device, heads, codings));
  for_heads(heads, [&](int head) {
    result[head].take_keys(tiled[head]);
    round_values(problems[head], result[head]);
  });
  return upload(device, result);
}

}  // namespace kvkeep::compact
