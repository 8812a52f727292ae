// Which of a block's entries stay, a layer at a time.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "base/result.h"
#include "compress/compact/budgets.h"
#include "compress/compact/forecast.h"

namespace kvkeep::compact {

using Lists = std::vector<std::vector<int>>;  // Of entries, for each of a layer's heads.

inline constexpr size_t kMostCells = 2'000'000;

// Calls `solve` on the lists, with all but a few heads' left empty each time, so that the normal
// equations in memory at once have about kMostCells. Joins the heads' results.
template <class T, class Solve>
Result<std::vector<T>> a_few_heads_at_a_time(const Lists& lists, const Solve& solve) {
  std::vector<T> joined;
  while (joined.size() < lists.size()) {
    Lists few(lists.size());
    size_t end = joined.size();
    for (size_t cells = 0; end < lists.size(); ++end) {
      const size_t more = lists[end].size() * lists[end].size();
      if (cells > 0 && more > 0 && cells + more > kMostCells) break;
      cells += more;
      few[end] = lists[end];
    }
    KV_ASSIGN(std::vector<T> solved, solve(few));
    while (joined.size() < end) joined.push_back(std::move(solved[joined.size()]));
  }
  return joined;
}

class Selection {
 public:
  // `budgets` has one for each layer's heads in turn.
  Selection(const Settings& settings, Block block, std::vector<int> budgets);
  // With `total` entries, which go to the heads where they are worth most.
  Selection(const Settings& settings, Block block, const Forecast& forecast, int layers,
            int64_t total);

  // For each layer in turn, whose sample `fit` has loaded and given `scores`.
  Status rank(LayerFit& fit, std::span<const float> scores);
  // For each layer that was ranked, in turn. The more that are, the better a total is shared out.
  Lists take();

 private:
  int pool_size(int budget) const;

  Settings settings_;
  int entries_;
  size_t first_head_ = 0;  // The next layer's to be ranked, among all layers' heads.
  std::vector<int> budgets_;
  std::deque<Lists> ranked_;  // The best first.

  // Only with a total. The scores give first budgets, from which the pools get their sizes.
  struct Market {
    std::span<const double> gains;
    Pace by_scores;
    Pace by_costs;
  };
  std::optional<Market> market_;
};

}  // namespace kvkeep::compact
