// A model's calibration, as a file under its fingerprint in calibration_folder().
#pragma once

#include <filesystem>
#include <string_view>

#include "base/hash.h"
#include "base/result.h"
#include "runtime/model.h"

namespace kvkeep {

Result<std::filesystem::path> calibration_path(const Model& model);

// What tells calibrations of one model apart. `rotations` names OSCAR's, if any were given.
Digest origin_of(std::string_view text, std::string_view rotations = {});

// Replaces the model's file in one step.
Status save_calibration(const Model& model, std::string_view bytes);

// Sets model.calibration. It reads the file or, if there is no sound one, calibrates on the
// built-in text with the tokenizer in `folder`, and saves the result where it can.
void calibrate_at_first_need(Model& model, std::filesystem::path folder, int threads);

// The origin of what that gives, without calibrating.
Result<Digest> calibration_origin(const Model& model);

}  // namespace kvkeep
