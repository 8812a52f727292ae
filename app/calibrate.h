#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "app/engine.h"
#include "base/progress.h"
#include "base/result.h"

namespace kvkeep {

struct CalibrateRequest {
  std::string model;
  std::filesystem::path text;  // Counts as much as the built-in text; or empty.
  std::filesystem::path
      rotations;  // OSCAR's, to use in place of those that are measured; or empty.
  DeviceChoice device;
};

struct CalibrateReport {
  std::string model;
  int tokens = 0;
  std::filesystem::path file;
  size_t bytes = 0;
};

// Replaces the model's calibration. After an error the earlier one is whole.
Result<CalibrateReport> calibrate_model(const CalibrateRequest& request, const Progress& progress);

}  // namespace kvkeep
