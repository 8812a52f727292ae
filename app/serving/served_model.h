#pragma once

#include <memory>
#include <string>

#include "app/chat.h"
#include "app/engine.h"
#include "compress/context.h"

namespace kvkeep {

// A model in a server. Any thread may read all but `engine` and `passes`.
struct ServedModel {
  std::string name;  // As the operator gave it, or empty if it was loaded for a context.
  ModelLocation location;
  Digest fingerprint;
  Chat chat;
  Engine engine;
  // For the batch. The engine's own is for long work, which lets the batch take turns.
  Forward passes{engine.model(), engine.forward().chunk_tokens()};
};

// Downloads what is missing.
Result<std::unique_ptr<ServedModel>> load_chosen_model(const std::string& name,
                                                       const DeviceChoice& device);

// Never uses the network. Fails unless the model is still the one that made the context.
Result<std::unique_ptr<ServedModel>> load_model_of(const ContextSummary& context,
                                                   const DeviceChoice& device);

}  // namespace kvkeep
