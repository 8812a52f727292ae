// The work that a Study keeps from one policy to the next.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "compress/compact/forecast.h"
#include "compress/compact/sample.h"
#include "compress/compact/settings.h"
#include "compress/quant/tiling.h"
#include "compress/study.h"

namespace kvkeep {

struct Study::Notes {
  using Samples = std::vector<compact::Sample>;  // One for each layer.
  using SampleKey = std::tuple<compact::Block, compact::Queries, compact::Rows>;

  std::map<std::pair<compact::Block, compact::Queries>, compact::Requests> requests;
  std::map<compact::Block, compact::Forecast> forecasts;
  std::map<SampleKey, Samples> samples;
  size_t sample_room = 0;  // In bytes, for further samples.

  std::vector<double> foreseen;
  // By their settings' text, until a policy takes them.
  std::map<std::string, std::pair<std::vector<Coding>, compact::Compacted>> fitted;

  // A baseline's score of each of the body's entries, for each layer's heads in turn.
  std::map<compact::Method, std::vector<std::vector<float>>> scores;
};

}  // namespace kvkeep
