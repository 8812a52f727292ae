#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "app/hub/hub.h"
#include "base/progress.h"
#include "base/result.h"
#include "runtime/config.h"

namespace kvkeep {

// docs/models.md says why.
inline constexpr std::string_view kDefaultModel = "Qwen/Qwen3-1.7B";

struct ModelFiles {
  ModelLocation location;
  ModelConfig config;
};

// Finds or downloads the parts that are asked for, the configuration first, so that a model that
// we can't run is refused before anything large arrives.
Result<ModelFiles> find_model(ModelRequest request, const Progress& progress);

// The folder of a model that was found without its weights, once they are there too.
Result<std::filesystem::path> find_weights(const ModelFiles& files, const Progress& progress);

// How a context names its model, so as to find the same files from any directory and after the hub
// has moved on: an absolute path, or a hub name and a commit, as in "owner/model@12fd25f7...".
std::string model_reference(const ModelLocation& location);
ModelRequest parse_model_reference(const std::string& reference);

// The folder of a reference's model, if it is on this machine. Never uses the network.
std::optional<std::filesystem::path> local_folder(const std::string& reference);

}  // namespace kvkeep
