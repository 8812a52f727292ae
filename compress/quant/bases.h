// From a head's second moments to its bases, on the host.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compress/quant/calibration.h"

namespace kvkeep {

// Each is [head_size][head_size], finite, symmetric and positive semi-definite. Zero will do.
struct HeadMoments {
  int head_size = 0;
  std::vector<double> queries;  // After RoPE, over all the positions of the window.
  std::vector<double> keys;     // The same, about the mean of each tile.
  std::vector<double> outputs;  // W^T W, for the output projection's columns that read the head.
  std::vector<double> values;
  std::vector<double> oscar_queries;  // After RoPE, at the positions where they were.
  std::vector<double> oscar_values;   // Weighted by each key's square under `oscar_queries`.
};

// All but the sensitivity.
HeadCalibration fit_bases(const HeadMoments& moments);

// For a head of which nothing is known.
HeadCalibration neutral_calibration(int head_size);

// The basis under which a row vector is stored as row * rotation. Each is [head_size][head_size].
std::vector<uint32_t> basis_of_rotations(int head_size, std::span<const float> keys,
                                         std::span<const float> values);

}  // namespace kvkeep
