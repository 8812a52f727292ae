#include "compress/compact/selection.h"

#include <algorithm>
#include <utility>

namespace kvkeep::compact {
namespace {

// A pool has this many entries to spare for each that is to stay. Our own have at most kMostSpare,
// and then kExtraSpare more, for heads whose attention is so even that no entry scores highly.
constexpr int kSparePerEntry = 3;
constexpr int kMostSpare = 64;
constexpr int kExtraSpare = 64;

}  // namespace

Selection::Selection(const Settings& settings, Block block, std::vector<int> budgets)
    : settings_(settings), entries_(block.entries), budgets_(std::move(budgets)) {}

Selection::Selection(const Settings& settings, Block block, const Forecast& forecast, int layers,
                     int64_t total)
    : settings_(settings), entries_(block.entries) {
  const Pace pace(forecast.bids, layers, total, std::ssize(forecast.gains) / layers * entries_);
  market_ = {forecast.gains, pace, pace};
}

int Selection::pool_size(int budget) const {
  const int spare = kSparePerEntry * budget;
  return std::min(
      entries_, budget + (settings_.published ? spare : std::min(spare, kMostSpare) + kExtraSpare));
}

Status Selection::rank(LayerFit& fit, std::span<const float> scores) {
  const size_t heads = scores.size() / entries_;
  const size_t first = std::exchange(first_head_, first_head_ + heads);
  Lists pools;
  std::vector<std::vector<double>> worths(heads);
  for (size_t head = 0; head < heads; ++head) {
    const std::span<const float> own = scores.subspan(head * entries_, entries_);
    for (const int entry : pools.emplace_back(highest(own, entries_))) {
      if (market_) worths[head].push_back(own[entry] * market_->gains[first + head]);
    }
  }
  if (market_) market_->by_scores.add(worths);
  const std::vector<int> budgets =
      market_ ? market_->by_scores.buy()
              : std::vector(budgets_.begin() + first, budgets_.begin() + first + heads);
  for (size_t head = 0; head < heads; ++head) pools[head].resize(pool_size(budgets[head]));

  std::vector<Ranking> rankings;
  if (market_ || settings_.compensate) {
    KV_ASSIGN(rankings, a_few_heads_at_a_time<Ranking>(
                            pools, [&](const Lists& few) { return fit.rank(few); }));
  }
  for (size_t head = 0; head < heads; ++head) {
    if (settings_.compensate) pools[head] = std::move(rankings[head].entries);
    if (market_) {
      worths[head] = std::move(rankings[head].costs);
      for (double& cost : worths[head]) cost *= market_->gains[first + head];
    } else {
      pools[head].resize(budgets[head]);
    }
  }
  if (market_) market_->by_costs.add(std::move(worths));
  ranked_.push_back(std::move(pools));
  return {};
}

Lists Selection::take() {
  Lists kept = std::move(ranked_.front());
  ranked_.pop_front();
  if (!market_) return kept;
  const std::vector<int> budgets = market_->by_costs.buy();
  for (size_t head = 0; head < kept.size(); ++head) kept[head].resize(budgets[head]);
  return kept;
}

}  // namespace kvkeep::compact
