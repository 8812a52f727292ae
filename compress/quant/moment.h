#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace kvkeep {

// A weighted mean of x^T x over row vectors x, in double precision.
class Moment {
 public:
  explicit Moment(int size);

  void add(std::span<const float> x, double weight = 1);

  // [size][size]. Zero if there was no weight.
  std::vector<double> mean();

 private:
  void flush();

  int size_;
  size_t stride_;
  std::vector<double> negated_sum_;
  std::vector<double> waiting_;  // Rows that are not yet in the sum, each times its weight's root.
  double weight_ = 0;
};

// x moment x^T, and never less than 0.
double square_under(std::span<const double> moment, std::span<const float> x);

// The mean of R^T moment R over RoPE's rotations R to the positions from 0 to `window`.
std::vector<double> averaged_over_positions(std::span<const double> moment,
                                            std::span<const float> frequencies, int window);

}  // namespace kvkeep
