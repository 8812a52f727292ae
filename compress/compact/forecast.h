// What a short trial, on a small part of a block, tells of all layers before the first is fitted.
#pragma once

#include <vector>

#include "base/result.h"
#include "compress/compact/body.h"
#include "compress/compact/budgets.h"
#include "compress/compact/layer_fit.h"
#include "compress/study.h"

namespace kvkeep::compact {

struct Forecast {
  // For each layer's heads in turn: what a squared error in a head's outputs does to the hidden
  // state, relative to its squared norm, and discounted by depth.
  std::vector<double> gains;
  std::vector<Bid> bids;  // For the whole block, as Pace takes them.
};

Result<Forecast> make_forecast(const Study& study, const Body& body, Block block, LayerFit& fit);

}  // namespace kvkeep::compact
