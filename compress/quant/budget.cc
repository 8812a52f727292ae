#include "compress/quant/budget.h"

#include <algorithm>
#include <cmath>

namespace kvkeep {
namespace {

struct Rung {
  int8_t bits;
  double error;  // Squared, as a share of that at 2 bits.
};
constexpr Rung kRungs[] = {{2, 1}, {3, 0.22}, {4, 0.06}, {8, 0}};

struct Step {
  double gain;  // For each bit that it takes.
  int8_t* width;
  int8_t from;
  int8_t to;
};

}  // namespace

std::vector<Widths> spread_bits(std::span<const Sensitivity> heads, double mean_bits) {
  std::vector<Widths> widths(heads.size(), {kRungs[0].bits, kRungs[0].bits});
  std::vector<Step> steps;
  for (size_t rung = 1; rung < std::size(kRungs); ++rung) {
    const Rung from = kRungs[rung - 1], to = kRungs[rung];
    const double gain = (from.error - to.error) / (to.bits - from.bits);
    for (size_t head = 0; head < heads.size(); ++head) {
      steps.push_back({gain * heads[head].keys, &widths[head].keys, from.bits, to.bits});
      steps.push_back({gain * heads[head].values, &widths[head].values, from.bits, to.bits});
    }
  }
  // A plane's gains fall from rung to rung, so its steps stay in order.
  std::ranges::stable_sort(steps, std::greater(), &Step::gain);

  // Beyond 4 bits each, only steps of 4 bits are sure to be left.
  const int planes = static_cast<int>(2 * heads.size());
  int left = static_cast<int>(std::floor(mean_bits * planes + 1e-6));
  if (left > 4 * planes) left -= left % 4;
  left -= kRungs[0].bits * planes;
  for (const Step& step : steps) {
    if (*step.width != step.from || step.to - step.from > left) continue;
    *step.width = step.to;
    left -= step.to - step.from;
  }
  return widths;
}

}  // namespace kvkeep
