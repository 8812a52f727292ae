#pragma once

#include <filesystem>
#include <memory>

#include "base/result.h"
#include "kernels/device.h"
#include "runtime/forward.h"
#include "runtime/model.h"

namespace kvkeep {

// kAuto is the GPU where there is one that we support, and otherwise the CPU.
enum class DeviceKind { kAuto, kCpu, kCuda };

struct DeviceChoice {
  DeviceKind kind = DeviceKind::kAuto;
  int threads = 1;  // Of the CPU device.
};

struct OpenDevice {
  std::unique_ptr<Device> device;
  DeviceKind kind;  // Never kAuto.
  int threads;      // For work on the host.
};

// The one place where a device is opened. A GPU that is there but fails is an error even under
// kAuto, so that nobody lands on the slow path unawares.
Result<OpenDevice> open_device(const DeviceChoice& choice);

// A model on a device, ready to run. It outlives the caches made with it. One thread at a time.
class Engine {
 public:
  static Result<Engine> load(OpenDevice device, const std::filesystem::path& model_folder);
  // With a neutral calibration, and with random weights if `model_folder` is empty.
  static Result<Engine> for_timing(OpenDevice device, const ModelConfig& config,
                                   const std::filesystem::path& model_folder = {});

  Engine(Engine&&) = default;
  Engine& operator=(Engine&& other) noexcept;

  Device& device() const { return *device_; }
  DeviceKind kind() const { return kind_; }
  const Model& model() const { return *model_; }
  Forward& forward() const { return *forward_; }

 private:
  Engine(OpenDevice device, Model model);

  std::unique_ptr<Device> device_;
  DeviceKind kind_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Forward> forward_;
};

}  // namespace kvkeep
