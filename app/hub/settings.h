#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "base/result.h"

namespace kvkeep {

// Where the Hugging Face hub and its cache are.
struct HubSettings {
  // Reads the variables that huggingface_hub reads; docs/models.md lists them.
  static Result<HubSettings> from_environment();

  std::filesystem::path cache;
  std::string endpoint = "https://huggingface.co";  // With no slash at the end.
  std::string token;                                // Goes only to the endpoint's own origin.
  std::filesystem::path authorities;  // A PEM file of those to trust. Empty: the system's.
  bool offline = false;
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds stall_timeout{10};  // How long a download may receive nothing.
};

}  // namespace kvkeep
