// Device::score() and Device::correlate(), against the whole matrix of weights in double precision.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/float16.h"
#include "tests/base/result_testing.h"
#include "tests/kernels/sampler.h"
#include "tests/kernels/suite/device_test.h"

namespace kvkeep {
namespace {

using reference::Rows;
using reference::Vector;
using Kind = Scoring::Kind;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct WeightsCase {
  HeadShape shape;
  int tokens;
  std::vector<int> entries;  // Of each head.
  bool biased;
};

// Awkward sizes, an empty head, and more rows than one sum in fp32 may take.
const WeightsCase kCases[] = {{{9, 3, 64}, 7, {131, 0, 1}, false},
                              {{2, 1, 16}, 301, {70}, true},
                              {{2, 2, 128}, 13, {17, 530}, true},
                              {{4, 1, 80}, 1, {48}, false}};

class WeightsProblem {
 public:
  WeightsProblem(DeviceTest& test, const WeightsCase& sizes, int width)
      : sizes_(sizes), width_(width) {
    const HeadShape shape = sizes.shape;
    for (const int count : sizes.entries) add_head(test, count);

    std::vector<float> qkv(static_cast<size_t>(sizes.tokens) * shape.qkv_width(), kNan);
    for (int token = 0; token < sizes.tokens; ++token) {
      for (int head = 0; head < shape.query_heads; ++head) {
        std::ranges::copy(add_row(head / shape.group()),
                          &qkv[token * shape.qkv_width() + head * shape.head_size]);
      }
    }
    weights = {shape, sizes.tokens, test.upload(qkv), test.upload(shifts_), views_};
    vectors = test.upload(vectors_);
  }

  Vector scores(int head, Kind kind, bool causal) const {
    const int entries = sizes_.entries[head];
    Vector scores(entries);
    for (size_t row = 0; row < x_[head].size(); ++row) {
      const int later = sizes_.tokens - 1 - static_cast<int>(row) / sizes_.shape.group();
      for (int entry = 0; entry < entries - (causal ? later : 0); ++entry) {
        const double p = std::min(x_[head][row][entry], 1.0);
        double& score = scores[entry];
        if (kind == Kind::kSum) score += p;
        if (kind == Kind::kSquares) score += p * p;
        if (kind == Kind::kLargest) score = std::max(score, p);
        if (kind == Kind::kRemoval) {
          const double distance = reference::distance(heads_[head].values[entry], y_[head][row]);
          score += p * p / ((1 - p) * (1 - p) + Scoring::kRemovalGuard) * distance * distance;
        }
      }
    }
    return scores;
  }

  // An element of X^T [X | Y], and the sum of its terms' magnitudes.
  std::pair<double, double> product(int head, int entry, int column) const {
    const int entries = sizes_.entries[head];
    std::pair<double, double> sums;
    for (size_t row = 0; row < x_[head].size(); ++row) {
      const Vector& x = x_[head][row];
      const double term =
          x[entry] * (column < entries ? x[column] : y_[head][row][column - entries]);
      sums.first += term;
      sums.second += std::abs(term);
    }
    return sums;
  }

  AttentionWeights weights;
  const float* vectors = nullptr;  // [tokens][query_heads][width]: outputs, or targets.

 private:
  void add_head(DeviceTest& test, int count) {
    const int size = sizes_.shape.head_size;
    const SegmentFormat format{.head_size = static_cast<int16_t>(size), .biased = sizes_.biased};
    x_.emplace_back();
    y_.emplace_back();
    if (count == 0) {
      heads_.emplace_back();
      views_.push_back({.format = format});
      return;
    }
    const reference::Entries entries{sampler_.rows(count, size, {1.5, 1}),
                                     sampler_.rows(count, size, {1, 0.5}),
                                     sizes_.biased ? sampler_.vector(count) : Vector()};
    const reference::Segment segment =
        reference::encode(entries, format, round_up(count, kSlotStep) + kSlotStep);
    heads_.push_back(reference::decode(segment));
    views_.push_back(segment.at(test.upload(segment.bytes)));
  }

  // Returns a query that a device's rounding leaves as it is.
  Vector add_row(int head) {
    const int size = sizes_.shape.head_size;
    Vector query = sampler_.vector(size);
    const double scale = std::numbers::log2e / std::sqrt(size);
    for (double& element : query) element = from_bf16(to_bf16(element * scale)) / scale;

    Vector& x = x_[head].emplace_back();
    shifts_.push_back(0);
    if (sizes_.entries[head] > 0) {
      reference::Attention attention;
      attention.add(query, heads_[head], sizes_.entries[head]);
      // Some weights pass 1.
      shifts_.back() = attention.log_sum_exp() + sampler_.gaussian();
      x = attention.weights();
      for (double& weight : x) weight *= std::exp(attention.log_sum_exp() - shifts_.back());
    }
    const Vector& y = y_[head].emplace_back(sampler_.vector(width_));
    vectors_.insert(vectors_.end(), y.begin(), y.end());
    return query;
  }

  WeightsCase sizes_;
  int width_;
  reference::Sampler sampler_{7};
  std::vector<reference::Entries> heads_;
  std::vector<SegmentView> views_;
  std::vector<Rows> x_;  // [head][row][entry]
  std::vector<Rows> y_;  // [head][row][width]
  std::vector<float> shifts_;
  std::vector<float> vectors_;
};

bool unsupported(const Status& status) {
  return !status.ok() && status.error().code == ErrorCode::kUnsupported;
}

TEST_P(DeviceTest, ScoresEntriesOfEveryKind) {
  for (const WeightsCase& sizes : kCases) {
    const WeightsProblem problem(*this, sizes, sizes.shape.head_size);
    for (const Kind kind : {Kind::kSum, Kind::kSquares, Kind::kLargest, Kind::kRemoval}) {
      for (const bool causal : {false, true}) {
        Vector expected;
        for (int head = 0; head < sizes.shape.kv_heads; ++head) {
          std::ranges::copy(problem.scores(head, kind, causal), std::back_inserter(expected));
        }
        std::vector<float> scores(expected.size(), kNan);
        const Status status =
            device().score({problem.weights, kind, causal, problem.vectors, scores});
        if (unsupported(status)) GTEST_SKIP() << status.error().message;
        must(status);
        const double tolerance = kind == Kind::kRemoval ? 1e-2 : 1e-3;
        for (size_t i = 0; i < scores.size(); ++i) {
          ASSERT_NEAR(scores[i], expected[i], tolerance * expected[i] + 1e-9)
              << "head size " << sizes.shape.head_size << ", kind " << static_cast<int>(kind)
              << ", causal " << causal << ", entry " << i;
        }
      }
    }
  }
}

TEST_P(DeviceTest, FormsNormalEquations) {
  for (const WeightsCase& sizes : kCases) {
    const int width = sizes.shape.head_size + 16;
    const WeightsProblem problem(*this, sizes, width);
    size_t count = 0;
    for (const int entries : sizes.entries) count += entries * (entries + width);
    std::vector<double> products(count, kNan);
    const Status status = device().correlate({problem.weights, problem.vectors, width, products});
    if (unsupported(status)) GTEST_SKIP() << status.error().message;
    must(status);

    const double* row = products.data();
    for (int head = 0; head < sizes.shape.kv_heads; ++head) {
      const int columns = sizes.entries[head] + width;
      for (int entry = 0; entry < sizes.entries[head]; ++entry, row += columns) {
        for (int column = entry; column < columns; ++column) {
          // Both factors may be rounded to 8 bits.
          const auto [expected, magnitude] = problem.product(head, entry, column);
          ASSERT_NEAR(row[column], expected, 0x1.1p-7 * magnitude + 1e-10)
              << "head size " << sizes.shape.head_size << ", head " << head << ", at " << entry
              << ", " << column;
        }
      }
    }
  }
}

}  // namespace
}  // namespace kvkeep
