// Calibrating a model: one pass over a text, a layer at a time.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "base/result.h"
#include "compress/quant/calibration.h"
#include "runtime/model.h"

namespace kvkeep {

inline constexpr int kFewestCalibrationTokens = 512;
inline constexpr std::string_view kCalibrationStage = "calibrate the model";

// About 2,000 tokens.
std::string_view built_in_calibration_text();

// Gives the heads of each layer in turn. The texts count equally, whatever their lengths, and the
// sensitivities are measured on the end of the last. A long text is read in even pieces, each from
// position 0. The host's share of the work runs on `threads` threads. Reports kCalibrationStage.
// Fails with kInvalid if a text has too few tokens, or, naming the layer, for a NaN.
Result<std::vector<HeadCalibration>> calibrate(const Model& model,
                                               const std::vector<std::vector<int32_t>>& texts,
                                               int threads, const Progress& progress = no_progress);

}  // namespace kvkeep
