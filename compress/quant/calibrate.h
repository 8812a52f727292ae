// Calibrating a model: one pass over a text, a layer at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "base/result.h"
#include "compress/quant/calibration.h"
#include "runtime/model.h"

namespace kvkeep {

inline constexpr int kFewestCalibrationTokens = 512;

// About 2,000 tokens.
std::string_view built_in_calibration_text();

// Gives the heads of each layer in turn. A long text is read in even pieces, each from position 0.
// The host's share of the work runs on `threads` threads. Reports the stage "calibrate the model".
// Fails with kInvalid if there are too few tokens, or, naming the layer, for a NaN.
Result<std::vector<HeadCalibration>> calibrate(const Model& model, std::span<const int32_t> ids,
                                               int threads, const Progress& progress = no_progress);

}  // namespace kvkeep
