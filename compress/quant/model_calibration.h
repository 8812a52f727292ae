// Ways to set Model::calibration.
#pragma once

#include <functional>
#include <string_view>

#include "compress/quant/calibration.h"
#include "runtime/model.h"

namespace kvkeep {

// A copy on the model's device. Fails as Calibration::open() does.
Result<Calibration> calibration_on(const Model& model, std::string_view bytes);

// `make` is called at the first need, and again only if it failed.
void set_calibration(Model& model,
                     std::function<Result<Calibration>(const Model&, const Progress&)> make);

// One that knows nothing, but takes as long to use as a real one.
void set_neutral_calibration(Model& model);

}  // namespace kvkeep
