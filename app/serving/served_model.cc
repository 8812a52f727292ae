#include "app/serving/served_model.h"

namespace kvkeep {
namespace {

Result<std::unique_ptr<ServedModel>> load(std::string name, const ModelFiles& files,
                                          const DeviceChoice& choice) {
  KV_ASSIGN(Chat chat, load_chat(files));
  KV_ASSIGN(OpenDevice device, open_device(choice));
  KV_ASSIGN(Engine engine, Engine::load(std::move(device), files.location.folder));
  KV_ASSIGN(const Digest fingerprint, context_fingerprint(engine.model(), chat));
  return std::make_unique<ServedModel>(ServedModel{std::move(name), files.location, fingerprint,
                                                   std::move(chat), std::move(engine)});
}

}  // namespace

Result<std::unique_ptr<ServedModel>> load_chosen_model(const std::string& name,
                                                       const DeviceChoice& device) {
  KV_ASSIGN(const ModelFiles files, find_model({.model = name}, no_progress));
  return load(name, files, device);
}

Result<std::unique_ptr<ServedModel>> load_model_of(const ContextSummary& context,
                                                   const DeviceChoice& device) {
  const std::optional<std::filesystem::path> folder = local_folder(context.model);
  if (!folder) return fail(ErrorCode::kNotFound, "{} is not on this machine", context.model);
  KV_ASSIGN(ModelConfig config, read_model_config(*folder));
  KV_ASSIGN(std::unique_ptr<ServedModel> model, load("", {{*folder}, std::move(config)}, device));
  if (model->fingerprint == context.fingerprint) return model;
  return fail(ErrorCode::kInvalid, "{} has other weights, settings or tokenizer now",
              context.model);
}

}  // namespace kvkeep
