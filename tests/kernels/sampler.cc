#include "tests/kernels/sampler.h"

#include <algorithm>
#include <cmath>

namespace kvkeep::reference {

// SplitMix64. The standard distributions differ between libraries, and tests must not.
uint64_t Sampler::next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// The sum of eight uniform bytes, which is Gaussian out to about four deviations.
double Sampler::gaussian() {
  const uint64_t bits = next();
  int sum = 0;
  for (int shift = 0; shift < 64; shift += 8) sum += static_cast<uint8_t>(bits >> shift);
  return (sum - 8 * 127.5) / std::sqrt(8 * (256 * 256 - 1) / 12.0);
}

Vector Sampler::vector(int size, double spread) {
  Vector vector(size);
  for (double& element : vector) element = spread * gaussian();
  return vector;
}

Rows Sampler::rows(int count, int size, Distribution distribution) {
  Rows rows(count, vector(size, distribution.offset_spread));
  for (Vector& row : rows) {
    for (double& element : row) element += distribution.spread * gaussian();
  }
  return rows;
}

std::shared_ptr<const Basis> Sampler::basis(int head_size) {
  const auto stretches = [&] {
    Vector factors(head_size);
    for (double& factor : factors)
      factor = (below(2) == 0 ? 1 : -1) * std::exp2((below(65) - 32) / 100.0);
    return factors;
  };
  const auto matrix = [&] {
    const Vector before = stretches();
    const Vector between = stretches();
    Rows rows(head_size, Vector(head_size));
    for (int i = 0; i < head_size; ++i) {
      rows[i][i] = before[i];
      rows[i] = rotate_channels(rows[i]);
      for (int j = 0; j < head_size; ++j) rows[i][j] *= between[j];
      // Across the rotation's blocks.
      std::rotate(rows[i].begin(), rows[i].begin() + 5, rows[i].end());
      rows[i] = rotate_channels(rows[i]);
    }
    return rows;
  };
  const Rows query = matrix();
  return std::make_shared<const Basis>(query, matrix());
}

}  // namespace kvkeep::reference
