#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "app/enforcement.h"
#include "app/engine.h"

namespace kvkeep {

// How a server answers. docs/endpoint.md has the flags.
struct ServingSettings {
  // If there are any, they are loaded at the start, and no other model ever is.
  std::vector<std::string> models;
  // If not, a context doesn't get to say which folder is opened as its model.
  bool only_owner_writes = true;
  DeviceChoice device;
  Enforcement enforcement;
  double sample_share = 0.05;  // Of certified answers, to compare with the full cache.

  int batch = 16;  // Requests that are answered together.
  int queue = 64;  // And that may wait beside those.
  // For contexts and conversations. One context may pass it, if it is alone.
  uint64_t loaded_bytes = 0;

  // Gets what the operator should know and callers should not. Called from any thread.
  std::function<void(std::string_view)> warn = [](std::string_view) {};
};

}  // namespace kvkeep
