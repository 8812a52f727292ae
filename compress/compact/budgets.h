// Sharing entries out among heads.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <utility>
#include <vector>

namespace kvkeep::compact {

// The indices of the `count` highest scores, highest first. Ties go to the later entry.
std::vector<int> highest(std::span<const float> scores, int count);

// Gives at most `total` entries to the heads where they are worth most, `step` at a time.
// `worths` has, for each head, what each further entry is worth, in about falling order.
std::vector<int> share_out(std::span<const std::vector<double>> worths, int64_t total, int step);

// Entries of a layer, and what each of them is worth.
struct Bid {
  double worth = 0;
  double entries = 0;
  int layer = 0;
  bool real = false;  // Or else forecast.
};

// Shares entries out a layer at a time, perhaps before the last layers' worths are known. Each
// layer buys at the price at which the entries would just last. An unknown layer's demand at a
// price is the forecast's, corrected by how far off that was for the known ones.
class Pace {
 public:
  // `forecast` is sorted, the highest worth first. A layer takes at most `capacity` entries.
  Pace(std::vector<Bid> forecast, int layers, int64_t total, int64_t capacity)
      : bids_(std::move(forecast)),
        layers_(layers),
        total_(total),
        capacity_(capacity),
        left_(total) {}

  // For each layer in turn, with `worths` as share_out() has them.
  void add(std::vector<std::vector<double>> worths);
  // For each layer that was added, in turn: its heads' counts. Slots come in steps of kSlotStep,
  // and so do these. The last layer takes all that is left.
  std::vector<int> buy();

 private:
  std::vector<Bid> bids_;
  int layers_;
  int64_t total_;
  int64_t capacity_;
  int64_t left_;
  int bought_layers_ = 0;
  std::deque<std::vector<std::vector<double>>> waiting_;  // The worths of those yet to buy.
};

}  // namespace kvkeep::compact
