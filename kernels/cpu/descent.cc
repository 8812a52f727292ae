// Entries run along the vectors: logits are [row][slot], and keys are held as [channel][slot].
#include <algorithm>
#include <vector>

#include "kernels/cpu/float_product.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/simd_device.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

constexpr float kGradientDecay = 0.9F;
constexpr float kSquareDecay = 0.99F;
// Of the mean squared gradient. Without it, entries that no row attends to would wander off.
constexpr float kSquareFloor = 0.01F;
constexpr float kTiny = 1e-30F;  // Keeps decaying means from becoming subnormal.

// Both sizes are multiples of 16.
class Table {
 public:
  Table(int rows, int columns)
      : rows_(rows), columns_(columns), lines_(static_cast<size_t>(rows) * columns / kSlotStep) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int size() const { return rows_ * columns_; }
  float* operator[](int row) { return reinterpret_cast<float*>(lines_.data()) + row * columns_; }

 private:
  struct alignas(64) Line {
    float numbers[kSlotStep];
  };

  int rows_;
  int columns_;
  std::vector<Line> lines_;
};

void multiply(Table& left, Table& right, Table& product, bool transposed = false) {
  multiply_floats(
      {left[0], right[0], product[0], product.rows(), right.rows(), right.columns(), transposed});
}

void multiply_transposed(Table& left, Table& right, Table& product) {
  multiply(left, right, product, true);
}

void transpose(const float* from, int rows, int columns, int from_stride, float* to, int stride) {
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < columns; ++i) to[i * stride + row] = from[row * from_stride + i];
  }
}

void subtract(Table& change, Table& from) {
  float* to = from[0];
  for (int i = 0; i < from.size(); i += kLanes) store(load(to + i) - load(change[0] + i), to + i);
}

class Adam {
 public:
  Adam(int rows, int columns) : means_(rows, columns), squares_(rows, columns) {}

  // Turns a gradient into the step against it.
  void step(Table& gradient, float rate) {
    ++steps_;
    float* gradients = gradient[0];
    float* means = means_[0];
    float* squares = squares_[0];
    const int size = gradient.size();
    F32 sum = hn::Zero(kF32);
    for (int i = 0; i < size; i += kLanes) {
      const F32 now = load(gradients + i);
      store(hn::MulAdd(load(means + i) - now, splat(kGradientDecay), now) + splat(kTiny),
            means + i);
      const F32 square = hn::MulAdd(now, now, splat(kTiny));
      const F32 mean = hn::MulAdd(load(squares + i) - square, splat(kSquareDecay), square);
      store(mean, squares + i);
      sum += mean;
    }
    const F32 floor = splat(kSquareFloor * sum_of_lanes(sum) / size);
    const F32 scale = splat(rate * std::sqrt(1 - std::pow(kSquareDecay, steps_)) /
                            (1 - std::pow(kGradientDecay, steps_)));
    for (int i = 0; i < size; i += kLanes) {
      store(scale * load(means + i) / hn::Sqrt(load(squares + i) + floor), gradients + i);
    }
  }

 private:
  Table means_;
  Table squares_;
  float steps_ = 0;
};

class Learner {
 public:
  explicit Learner(const Descent& descent)
      : descent_(descent), size_(descent.head_size), slots_(round_up(descent.entries, kSlotStep)) {
    transpose(descent.keys.data(), descent.entries, size_, size_, keys_[0], slots_);
    std::ranges::copy(descent.values, values_[0]);
    std::ranges::copy(descent.whitening, whitening_[0]);
  }

  // Gives the mean error.
  float step(const DescentRow* rows, float pace) {
    F32 squares = hn::Zero(kF32);
    for (int i = 0; i < kDescentBatch; ++i) std::copy_n(rows[i].query, size_, queries_[i]);
    multiply(queries_, keys_, weights_);
    for (int i = 0; i < kDescentBatch; ++i) rest_shares_[i] = softmax(rows[i], weights_[i]);
    multiply(weights_, values_, errors_);
    for (int i = 0; i < kDescentBatch; ++i)
      pulls_[i] = compare(rows[i], rest_shares_[i], errors_[i], squares);

    transpose(values_[0], descent_.entries, size_, size_, by_channel_[0], slots_);
    multiply(errors_, by_channel_, logit_gradient_);
    for (int i = 0; i < kDescentBatch; ++i) {
      float* gradient = logit_gradient_[i];
      for (int slot = 0; slot < slots_; slot += kLanes) {
        store(load(weights_[i] + slot) * (load(gradient + slot) - splat(pulls_[i])),
              gradient + slot);
      }
    }
    multiply_transposed(weights_, errors_, value_change_);
    value_adam_.step(value_change_, pace * descent_.value_rate);
    subtract(value_change_, values_);

    multiply_transposed(queries_, logit_gradient_, key_change_);
    multiply_transposed(whitening_, key_change_, white_change_);
    key_adam_.step(white_change_, pace * descent_.key_rate);
    multiply(whitening_, white_change_, key_change_);
    subtract(key_change_, keys_);
    return sum_of_lanes(squares) / kDescentBatch;
  }

  void finish() {
    transpose(keys_[0], size_, descent_.entries, slots_, descent_.keys.data(), size_);
    std::copy_n(values_[0], descent_.values.size(), descent_.values.data());
  }

 private:
  // Turns logits into shares, and gives the rest's. Shares too small to matter become zero, so that
  // their gradients' squares aren't subnormal.
  float softmax(const DescentRow& row, float* logits) const {
    for (int line = 0; line < size_; line += kSlotStep) {
      __builtin_prefetch(row.rest_output + line);
      __builtin_prefetch(row.target + line);
    }
    std::fill(logits + descent_.entries, logits + slots_, -1e30F);
    F32 highest = splat(row.rest_log_mass);
    for (int i = 0; i < slots_; i += kLanes) highest = hn::Max(highest, load(logits + i));
    const float shift = max_of_lanes(highest);
    F32 sum = hn::Zero(kF32);
    for (int i = 0; i < slots_; i += kLanes) {
      const F32 logit = load(logits + i) - splat(shift);
      const F32 weight = hn::IfThenZeroElse(logit < splat(-24), power_of_two(logit));
      store(weight, logits + i);
      sum += weight;
    }
    const float rest = std::exp2(std::max(row.rest_log_mass - shift, -64.0F));
    const float inverse = 1 / (sum_of_lanes(sum) + rest);
    for (int i = 0; i < slots_; i += kLanes) store(load(logits + i) * splat(inverse), logits + i);
    return rest * inverse;
  }

  // Turns the entries' part of the output into the weighted error, adds to `squares`, and gives
  // error * output.
  float compare(const DescentRow& row, float rest_share, float* part, F32& squares) const {
    F32 pull = hn::Zero(kF32);
    for (int i = 0; i < size_; i += kLanes) {
      const F32 output = hn::MulAdd(load(row.rest_output + i), splat(rest_share), load(part + i));
      const F32 miss = output - load(row.target + i);
      const F32 error = miss * splat(row.weight);
      squares = hn::MulAdd(error, miss, squares);
      store(error, part + i);
      pull = hn::MulAdd(error, output, pull);
    }
    return sum_of_lanes(pull);
  }

  const Descent& descent_;
  int size_;
  int slots_;
  Table whitening_{size_, size_};
  Table keys_{size_, slots_};
  Table key_change_{size_, slots_};
  Table white_change_{size_, slots_};
  Adam key_adam_{size_, slots_};
  Table values_{slots_, size_};
  Table by_channel_{size_, slots_};  // The values again.
  Table value_change_{slots_, size_};
  Adam value_adam_{slots_, size_};

  Table queries_{kDescentBatch, size_};
  Table weights_{kDescentBatch, slots_};
  Table errors_{kDescentBatch, size_};
  Table logit_gradient_{kDescentBatch, slots_};
  float rest_shares_[kDescentBatch] = {};
  float pulls_[kDescentBatch] = {};
};

float run_steps(const Descent& descent) {
  Learner learner(descent);
  const size_t steps = descent.rows.size() / kDescentBatch;
  double errors = 0;
  for (size_t step = 0; step < steps; ++step) {
    errors +=
        learner.step(&descent.rows[step * kDescentBatch], 1 - static_cast<float>(step) / steps);
  }
  learner.finish();
  return static_cast<float>(errors / steps);
}

}  // namespace
}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();

template <>
float kvkeep::cpu::simd_descend<kvkeep::cpu::Target::KV_TARGET_ID>(const Descent& descent) {
  return KV_TARGET::run_steps(descent);
}
