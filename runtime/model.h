#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "base/hash.h"
#include "base/progress.h"
#include "base/result.h"
#include "kernels/device.h"
#include "runtime/config.h"

namespace kvkeep {

class Calibration;  // Of compress/quant.
struct Checkpoint;

// The vectors are fp32, in the device's memory, and null in a family that lacks them.
struct LayerWeights {
  const float* attention_norm = nullptr;
  Weights qkv;
  const float* qkv_bias = nullptr;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  Weights attention_output;
  const float* mlp_norm = nullptr;
  Weights gate_up;
  Weights down;
};

// A model's weights, placed on a device that outlives it. Nothing changes them.
struct Model {
  Device* device = nullptr;
  ModelConfig config;
  std::shared_ptr<const Checkpoint> checkpoint;  // Holds the matrices' host memory.
  Buffer vectors;                                // Holds every fp32 vector.

  Weights embedding;
  std::vector<LayerWeights> layers;
  const float* final_norm = nullptr;
  Weights head;
  const float* rope_frequencies = nullptr;

  // Gives what the quantizers know of this model, which is made at first need and then lasts as
  // long as the model. Empty for a model that has none.
  std::function<Result<const Calibration*>(const Model&, const Progress&)> calibration;
  // The tables of bases that its loaded contexts have, by content, so that they share one copy.
  mutable std::map<Digest, std::weak_ptr<std::byte>> loaded_bases;
};

// Maps a folder's config.json and safetensors. Matrices keep their type and aren't copied on a CPU.
Result<Model> load_model(Device& device, const std::filesystem::path& folder);

// A model of this shape for benchmarks, with each matrix in memory of its own.
Result<Model> random_model(Device& device, const ModelConfig& config);

// Whether the folder holds safetensors or PyTorch weights, whole or not. If it doesn't, a
// benchmark uses random_model().
bool has_weights(const std::filesystem::path& folder);

// The size of a model's tensors in the configuration's type, known without its weights.
size_t weight_bytes(const ModelConfig& config);

// A hash of the weights and of every setting that changes the KV. Paths and sharding don't count.
//
// Hashing reads all the weights, so their hash is kept in `memo_folder` under the identity of their
// files (device, inode, size, mtime and ctime), and a later call takes microseconds. The folder is
// a cache, such as $XDG_CACHE_HOME/kvkeep/fingerprints, that belongs outside the store. It is made
// as needed and may be deleted at any time; if it can't be written, every call hashes.
Digest fingerprint(const Model& model, const std::filesystem::path& memo_folder);

}  // namespace kvkeep
