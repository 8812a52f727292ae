#include "app/engine.h"

#include "app/calibration_file.h"
#include "compress/quant/model_calibration.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"

namespace kvkeep {

Result<OpenDevice> open_device(const DeviceChoice& choice) {
  if (choice.kind != DeviceKind::kCpu) {
    Result<std::unique_ptr<Device>> gpu = cuda::make_device();
    if (gpu.ok()) return OpenDevice{*std::move(gpu), DeviceKind::kCuda, choice.threads};
    if (choice.kind == DeviceKind::kCuda || gpu.error().code != ErrorCode::kUnsupported) {
      return gpu.error();
    }
  }
  return OpenDevice{cpu::make_device(choice.threads), DeviceKind::kCpu, choice.threads};
}

Result<Engine> Engine::load(OpenDevice device, const std::filesystem::path& model_folder) {
  KV_ASSIGN(Model model, load_model(*device.device, model_folder));
  calibrate_at_first_need(model, model_folder, device.threads);
  return Engine(std::move(device), std::move(model));
}

Result<Engine> Engine::for_timing(OpenDevice device, const ModelConfig& config,
                                  const std::filesystem::path& model_folder) {
  KV_ASSIGN(Model model, model_folder.empty() ? random_model(*device.device, config)
                                              : load_model(*device.device, model_folder));
  set_neutral_calibration(model);
  return Engine(std::move(device), std::move(model));
}

Engine::Engine(OpenDevice device, Model model)
    : device_(std::move(device.device)),
      kind_(device.kind),
      model_(std::make_unique<Model>(std::move(model))),
      forward_(std::make_unique<Forward>(
          *model_, device.kind == DeviceKind::kCuda ? kGpuChunkTokens : kCpuChunkTokens)) {}

// Against the order of the members, since the old device must outlive its buffers.
Engine& Engine::operator=(Engine&& other) noexcept {
  forward_ = std::move(other.forward_);
  model_ = std::move(other.model_);
  device_ = std::move(other.device_);
  kind_ = other.kind_;
  return *this;
}

}  // namespace kvkeep
