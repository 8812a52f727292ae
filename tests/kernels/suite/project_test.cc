#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/float16.h"
#include "tests/base/result_testing.h"
#include "tests/kernels/suite/device_test.h"

namespace kvkeep {
namespace {

using Finish = Projection::Finish;
constexpr DataType kTypes[] = {DataType::kBf16, DataType::kF16, DataType::kF32};

std::vector<float> normals(size_t count, float deviation, std::mt19937& random) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// A random matrix that is aligned to its element alone, and has NaN on either side.
class HostMatrix {
 public:
  HostMatrix(DataType type, int outputs, int inputs, std::mt19937& random)
      : values_(
            normals(static_cast<size_t>(outputs) * inputs, 1 / std::sqrt(1.0F * inputs), random)),
        bytes_((values_.size() + 2 * kMargin) * element_bytes(type), std::byte{0xff}),
        matrix_{bytes_.data() + kMargin * element_bytes(type), type, outputs, inputs} {
    std::byte* to = bytes_.data() + kMargin * element_bytes(type);
    for (float& value : values_) {
      if (type == DataType::kF32) {
        std::memcpy(to, &value, 4);
      } else {
        const uint16_t bits = type == DataType::kBf16 ? to_bf16(value) : to_fp16(value);
        value = type == DataType::kBf16 ? from_bf16(bits) : from_fp16(bits);
        std::memcpy(to, &bits, 2);
      }
      to += element_bytes(type);
    }
  }

  const Matrix& matrix() const { return matrix_; }
  const float* row(size_t index) const { return &values_[index * matrix_.inputs]; }

 private:
  static constexpr size_t kMargin = 33;

  std::vector<float> values_;
  std::vector<std::byte> bytes_;
  Matrix matrix_;
};

struct Case {
  DataType type = DataType::kBf16;
  int tokens = 1;
  int inputs = 16;
  std::vector<int> parts = {16};
  Finish finish = Finish::kStore;
  bool norm = false;
  bool bias = false;
  float deviation = 1;  // Of the input.
};

// A value, and how far from it a device may be.
struct Expected {
  double value = 0;
  double tolerance = 0;
};

// Without a norm the input is exact in every type, so that only fp32 sums may lose anything.
// Otherwise the roundings of the input are independent, and four of their bounds are over six
// standard deviations.
Expected dot(const Case& test, const float* weights, const std::vector<double>& input) {
  double sum = 0;
  double magnitudes = 0;
  double squares = 0;
  for (size_t i = 0; i < input.size(); ++i) {
    const double term = weights[i] * input[i];
    sum += term;
    magnitudes += std::abs(term);
    squares += term * term;
  }
  const bool rounds = test.norm && test.type != DataType::kF32;
  const double rounding = !rounds ? 0 : test.type == DataType::kBf16 ? 0x1p-8 : 0x1p-11;
  return {sum, 4 * rounding * std::sqrt(squares) + 4e-6 * magnitudes};
}

Expected swiglu(Expected gate, Expected up) {
  const double silu = gate.value / (1 + std::exp(-gate.value));
  const double silu_tolerance = 1.1 * gate.tolerance + 1e-5 * std::abs(silu);  // Its slope's bound.
  return {silu * up.value,
          silu_tolerance * (std::abs(up.value) + up.tolerance) + std::abs(silu) * up.tolerance};
}

// The host's side of a projection.
struct Problem {
  static constexpr float kEpsilon = 1e-5F;

  explicit Problem(const Case& given) : test(given) {
    std::mt19937 random(test.tokens * 1000 + test.inputs);
    parts.reserve(test.parts.size());
    for (const int outputs : test.parts) {
      matrices.push_back(parts.emplace_back(test.type, outputs, test.inputs, random).matrix());
      width += outputs;
    }
    if (test.finish == Finish::kSwiGlu) width /= 2;
    input = normals(static_cast<size_t>(test.tokens) * test.inputs, test.deviation, random);
    if (!test.norm) {
      for (float& value : input) value = from_bf16(to_bf16(from_fp16(to_fp16(value))));
    }
    norm = normals(test.inputs, 1, random);
    bias = normals(width, 1, random);
    before = normals(test.tokens * width, 1, random);
  }

  std::vector<double> normalized(size_t token) const {
    std::vector<double> row(&input[token * test.inputs], &input[token * test.inputs] + test.inputs);
    if (!test.norm) return row;
    double squares = 0;
    for (const double value : row) squares += value * value;
    for (int i = 0; i < test.inputs; ++i) {
      row[i] *= norm[i] / std::sqrt(squares / test.inputs + kEpsilon);
    }
    return row;
  }

  std::vector<Expected> expected(size_t token) const {
    const std::vector<double> row = normalized(token);
    std::vector<Expected> outputs;
    for (const HostMatrix& part : parts) {
      for (int i = 0; i < part.matrix().outputs; ++i)
        outputs.push_back(dot(test, part.row(i), row));
    }
    for (size_t i = 0; i < width; ++i) {
      if (test.finish == Finish::kSwiGlu) outputs[i] = swiglu(outputs[i], outputs[width + i]);
      if (test.finish == Finish::kAdd) outputs[i].value += before[token * width + i];
      if (test.bias) outputs[i].value += bias[i];
      outputs[i].tolerance += 2e-7 * std::abs(outputs[i].value);
    }
    return outputs;
  }

  Case test;
  std::vector<HostMatrix> parts;
  std::vector<Matrix> matrices;
  size_t width = 0;  // Of the output.
  std::vector<float> input, norm, bias, before;
};

// Runs a case in a test's guarded memory.
void check(DeviceTest& fixture, const Case& test) {
  SCOPED_TRACE(fmt::format("type {}, {} tokens, {} inputs, {} rows first, finish {}, norm {}",
                           static_cast<int>(test.type), test.tokens, test.inputs, test.parts[0],
                           static_cast<int>(test.finish), test.norm));
  const Problem problem(test);
  const Weights weights = must(fixture.device().place(problem.matrices));
  float* output = test.finish == Finish::kAdd ? fixture.upload(problem.before)
                                              : fixture.poisoned<float>(problem.before.size());
  fixture.device().project({
      .input = fixture.upload(problem.input),
      .tokens = test.tokens,
      .norm = {test.norm ? fixture.upload(problem.norm) : nullptr, Problem::kEpsilon},
      .weights = &weights,
      .bias = test.bias ? fixture.upload(problem.bias) : nullptr,
      .finish = test.finish,
      .output = output,
  });
  const std::vector<float> got = fixture.download(output, problem.before.size());
  for (int token = 0; token < test.tokens; ++token) {
    const std::vector<Expected> expected = problem.expected(token);
    for (size_t i = 0; i < problem.width; ++i) {
      ASSERT_NEAR(got[token * problem.width + i], expected[i].value, expected[i].tolerance)
          << "token " << token << ", output " << i;
    }
  }
}

TEST_P(DeviceTest, EmbedsRowsExactly) {
  std::mt19937 random(1);
  for (const DataType type : kTypes) {
    for (const int width : {16, 48, 576}) {
      const HostMatrix table(type, 11, width, random);
      const Weights weights = must(device().place({&table.matrix(), 1}));
      const std::vector<int32_t> ids = {10, 0, 3, 3, 7};
      auto* output = poisoned<float>(ids.size() * width);
      device().embed(weights, ids, output);
      for (size_t token = 0; token < ids.size(); ++token) {
        const float* row = table.row(ids[token]);
        EXPECT_EQ(download(output + token * width, width), std::vector(row, row + width));
      }
    }
  }
}

TEST_P(DeviceTest, ProjectsAnyNumberOfTokens) {
  for (const DataType type : kTypes) {
    for (const int tokens : {1, 2, 3, 4, 7, 8, 9, 14, 15, 16, 17, 33, 48, 49, 130}) {
      check(*this, {.type = type, .tokens = tokens, .inputs = 48, .parts = {21}});
    }
  }
}

TEST_P(DeviceTest, ProjectsALongBatch) {
  check(*this, {.tokens = 1201, .parts = {19}, .finish = Finish::kAdd});
  check(*this, {.tokens = 577, .parts = {5, 5}, .finish = Finish::kSwiGlu, .norm = true});
}

TEST_P(DeviceTest, ProjectsOntoAnyNumberOfOutputs) {
  for (const int tokens : {1, 5, 20}) {
    for (const int outputs : {1, 15, 64, 65, tokens < 20 ? 9001 : 1601}) {
      check(*this, {.tokens = tokens, .parts = {outputs}});
    }
  }
}

TEST_P(DeviceTest, ProjectsLongRows) {
  for (const DataType type : kTypes) {
    for (const int tokens : {1, 50}) {
      check(*this, {.type = type, .tokens = tokens, .inputs = 1168, .parts = {9}});
    }
  }
  check(*this, {.tokens = 10, .inputs = 4112, .parts = {3, 3}, .finish = Finish::kSwiGlu});
}

TEST_P(DeviceTest, ProjectsWithEachFinishAfterANorm) {
  for (const DataType type : kTypes) {
    for (const int tokens : {1, 3, 7, 8, 19}) {
      check(*this, {type, tokens, 80, {40, 7, 17}, Finish::kStore, true, true});
      check(*this, {type, tokens, 64, {32, 16}, Finish::kAdd, true});
      check(*this, {type, tokens, 96, {75, 75}, Finish::kSwiGlu, true});
    }
  }
}

TEST_P(DeviceTest, ProjectsEveryRowOfAWideGate) {
  check(*this, {.tokens = 1, .parts = {4500, 4500}, .finish = Finish::kSwiGlu});
  check(*this, {.tokens = 50, .parts = {620, 620}, .finish = Finish::kSwiGlu});
}

TEST_P(DeviceTest, ProjectsInputsOfExtremeSize) {
  for (const int tokens : {2, 12}) {
    // The gate saturates both ways; the norm's epsilon dominates; the norm's input is huge.
    check(*this, {DataType::kBf16, tokens, 32, {20, 20}, Finish::kSwiGlu, false, false, 3000});
    for (const float deviation : {1e-4F, 1e6F}) {
      check(*this, {DataType::kF16, tokens, 32, {20}, Finish::kStore, true, false, deviation});
    }
  }
}

}  // namespace
}  // namespace kvkeep
