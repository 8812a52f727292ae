#include "compress/quant/model_calibration.h"

#include <optional>

#include "compress/quant/bases.h"

namespace kvkeep {

Result<Calibration> calibration_on(const Model& model, std::string_view bytes) {
  const HeadShape& shape = model.config.heads;
  return Calibration::copy_of(*model.device, model.config.layers * shape.kv_heads, shape.head_size,
                              bytes);
}

void set_calibration(Model& model,
                     std::function<Result<Calibration>(const Model&, const Progress&)> make) {
  model.calibration =
      [make = std::move(make), kept = std::make_shared<std::optional<Calibration>>()](
          const Model& self, const Progress& progress) -> Result<const Calibration*> {
    std::optional<Calibration>& calibration = *kept;
    if (!calibration) {
      KV_ASSIGN(calibration, make(self, progress));
    }
    return &calibration.value();
  };
}

void set_neutral_calibration(Model& model) {
  set_calibration(model, [](const Model& self, const Progress& /*progress*/) {
    const HeadShape& shape = self.config.heads;
    const std::vector heads(self.config.layers * shape.kv_heads,
                            neutral_calibration(shape.head_size));
    return calibration_on(self, encode_calibration(shape.head_size, {}, heads));
  });
}

}  // namespace kvkeep
