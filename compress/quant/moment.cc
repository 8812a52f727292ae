#include "compress/quant/moment.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

#include "kernels/cpu/dense.h"
#include "kernels/tile_layout.h"

namespace kvkeep {
namespace {

constexpr size_t kWaitingRows = 64;

// The mean of e^(i angle) over the angles from 0 to `last`.
std::complex<double> mean_turn(double last) {
  const double half = last / 2;
  return std::polar(1.0, half) * (half == 0 ? 1 : std::sin(half) / half);
}

}  // namespace

Moment::Moment(int size) : size_(size), stride_(round_up(size, cpu::kDenseColumnStep)) {}

void Moment::add(std::span<const float> x, double weight) {
  const double root = std::sqrt(weight);
  const size_t start = waiting_.size();
  waiting_.resize(start + stride_);
  for (int i = 0; i < size_; ++i) waiting_[start + i] = root * x[i];
  weight_ += weight;
  if (waiting_.size() == kWaitingRows * stride_) flush();
}

void Moment::flush() {
  negated_sum_.resize(size_ * stride_);
  if (waiting_.empty()) return;
  cpu::subtract_product({.left = waiting_.data(),
                         .right = waiting_.data(),
                         .target = negated_sum_.data(),
                         .stride = stride_,
                         .depth = static_cast<int>(waiting_.size() / stride_),
                         .rows = size_,
                         .columns = static_cast<int>(stride_)});
  waiting_.clear();
}

std::vector<double> Moment::mean() {
  flush();
  std::vector<double> mean(static_cast<size_t>(size_) * size_);
  for (int row = 0; row < size_ && weight_ > 0; ++row) {
    for (int column = 0; column < size_; ++column) {
      mean[row * size_ + column] = -negated_sum_[row * stride_ + column] / weight_;
    }
  }
  return mean;
}

double square_under(std::span<const double> moment, std::span<const float> x) {
  std::vector<double> product(x.size());
  for (size_t row = 0; row < x.size(); ++row) {
    for (size_t i = 0; i < x.size(); ++i) product[i] += x[row] * moment[row * x.size() + i];
  }
  return std::max(0.0, std::inner_product(x.begin(), x.end(), product.begin(), 0.0));
}

// With a pair of channels as a complex number z, E[z_i conj(z_j)] turns by the difference of two
// frequencies, and E[z_i z_j] by their sum.
std::vector<double> averaged_over_positions(std::span<const double> moment,
                                            std::span<const float> frequencies, int window) {
  const size_t pairs = frequencies.size();
  const size_t size = 2 * pairs;
  std::vector<double> mean(moment.size());
  for (size_t i = 0; i < pairs; ++i) {
    for (size_t j = 0; j < pairs; ++j) {
      const size_t xx = i * size + j, xy = xx + pairs, yx = xx + pairs * size, yy = yx + pairs;
      const std::complex<double> unlike =
          std::complex(moment[xx] + moment[yy], moment[yx] - moment[xy]) *
          mean_turn((double{frequencies[i]} - frequencies[j]) * window);
      const std::complex<double> like =
          std::complex(moment[xx] - moment[yy], moment[yx] + moment[xy]) *
          mean_turn((double{frequencies[i]} + frequencies[j]) * window);
      mean[xx] = (unlike.real() + like.real()) / 2;
      mean[yy] = (unlike.real() - like.real()) / 2;
      mean[yx] = (like.imag() + unlike.imag()) / 2;
      mean[xy] = (like.imag() - unlike.imag()) / 2;
    }
  }
  return mean;
}

}  // namespace kvkeep
