#include "compress/compact/budgets.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/tile_layout.h"

namespace kvkeep::compact {
namespace {

// A forecast counts as having been right for this share of the entries before the first layer.
constexpr double kTrust = 0.5;

// A run of one head's entries.
struct Offer {
  double worth;
  int entries;
  int head;
};

std::vector<Offer> list_offers(std::span<const std::vector<double>> worths, int step) {
  std::vector<Offer> offers;
  for (int head = 0; head < std::ssize(worths); ++head) {
    const std::span<const double> worth = worths[head];
    for (size_t first = 0; first < worth.size(); first += step) {
      const auto run = worth.subspan(first, std::min<size_t>(step, worth.size() - first));
      offers.push_back({std::reduce(run.begin(), run.end()), static_cast<int>(run.size()), head});
    }
  }
  return offers;
}

}  // namespace

std::vector<int> highest(std::span<const float> scores, int count) {
  std::vector<int> entries(scores.size());
  std::iota(entries.begin(), entries.end(), 0);
  std::ranges::sort(entries, std::greater(), [&](int i) { return std::pair(scores[i], i); });
  entries.resize(count);
  return entries;
}

std::vector<int> share_out(std::span<const std::vector<double>> worths, int64_t total, int step) {
  std::vector<Offer> offers = list_offers(worths, step);
  std::ranges::stable_sort(offers, std::greater(), &Offer::worth);

  std::vector<int> counts(worths.size());
  for (const Offer& offer : offers) {
    const int more =
        std::min<int64_t>({step, std::ssize(worths[offer.head]) - counts[offer.head], total});
    counts[offer.head] += more;
    total -= more;
  }
  return counts;
}

void Pace::add(std::vector<std::vector<double>> worths) {
  const int layer = bought_layers_ + static_cast<int>(waiting_.size());
  const int64_t sorted = std::ssize(bids_);
  for (const Offer& offer : list_offers(worths, kSlotStep)) {
    bids_.push_back({offer.worth / offer.entries, static_cast<double>(offer.entries), layer, true});
  }
  std::ranges::stable_sort(bids_.begin() + sorted, bids_.end(), std::greater(), &Bid::worth);
  std::ranges::inplace_merge(bids_, bids_.begin() + sorted, std::greater(), &Bid::worth);
  waiting_.push_back(std::move(worths));
}

std::vector<int> Pace::buy() {
  const int known_layers = bought_layers_ + static_cast<int>(waiting_.size());
  const int layer = bought_layers_++;
  double real = kTrust * total_ + 1;
  double expected = real;
  double unknown = 0;
  double waiting = 0;
  int64_t own = 0;
  for (const Bid& bid : bids_) {
    (bid.real ? real : bid.layer < known_layers ? expected : unknown) += bid.entries;
    if (waiting + unknown * real / expected >= left_) break;
    if (bid.real && bid.layer >= layer) waiting += bid.entries;
    if (bid.real && bid.layer == layer) own += std::llround(bid.entries);
  }
  own = std::min(left_, std::max(own, left_ - capacity_ * (layers_ - bought_layers_)));
  std::vector<int> counts = share_out(waiting_.front(), own, kSlotStep);
  waiting_.pop_front();
  left_ -= std::reduce(counts.begin(), counts.end());
  return counts;
}

}  // namespace kvkeep::compact
