// Seeded inputs for the kernels' tests and benchmarks.
#pragma once

#include <cstdint>
#include <memory>

#include "tests/kernels/reference.h"

namespace kvkeep::reference {

// Elements are Gaussian, around an offset for each channel that is Gaussian too.
struct Distribution {
  double spread = 1;
  double offset_spread = 0;
};

class Sampler {
 public:
  explicit Sampler(uint64_t seed) : state_(seed) {}

  // In [0, count).
  int below(int count) { return static_cast<int>(next() % count); }
  double gaussian();
  Vector vector(int size, double spread = 1);
  Rows rows(int count, int size, Distribution distribution = {});
  // Its matrices are dense and not orthogonal: they stretch vectors by 0.6 to 1.6.
  std::shared_ptr<const Basis> basis(int head_size);

 private:
  uint64_t next();

  uint64_t state_;
};

}  // namespace kvkeep::reference
