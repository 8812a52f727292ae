#include "app/serving/serving.h"

#include <algorithm>

#include "runtime/json_value.h"

namespace kvkeep {

Result<std::unique_ptr<Serving>> Serving::start(Store& store, ServingSettings settings) {
  std::unique_ptr<Serving> serving(new Serving(store, std::move(settings)));
  KV_TRY(serving->watch_.start());
  KV_TRY(serving->loader_.load_chosen_models());
  serving->scheduler_.emplace(serving->settings_, serving->loader_, serving->watch_);
  return serving;
}

const ServedModel* Serving::find_chosen(std::string_view name) const {
  for (const auto& model : loader_.chosen()) {
    if (model->name == name) return model.get();
  }
  return nullptr;
}

Result<std::vector<Offer>> Serving::offers() const {
  const auto& chosen = loader_.chosen();
  std::vector<Offer> offers;
  offers.reserve(chosen.size());
  for (const auto& model : chosen) offers.push_back({model->name});
  KV_ASSIGN(std::vector<ListedContext> contexts, list_contexts(store_));
  for (ListedContext& context : contexts) {
    if (!context.summary.ok() || find_chosen(context.name) != nullptr) continue;
    const auto made_it = [&](const auto& model) {
      return model->fingerprint == context.summary->fingerprint;
    };
    if ((chosen.empty() && settings_.only_owner_writes) || std::ranges::any_of(chosen, made_it)) {
      offers.push_back({std::move(context.name), *std::move(context.summary)});
    }
  }
  return offers;
}

Result<CompressReport> Serving::compress(SentContext sent, const Progress& progress) {
  if (settings_.models.empty()) {
    return fail(ErrorCode::kUnsupported, "compressing needs a server that was given --model");
  }
  const ServedModel* model = find_chosen(sent.model.empty() ? settings_.models[0] : sent.model);
  if (model == nullptr) {
    return fail(ErrorCode::kNotFound, "{:.300} is no --model of this server",
                json_quoted(sent.model));
  }
  if (find_chosen(sent.name) != nullptr) {
    return fail(ErrorCode::kInvalid, "{} is the name of a model", json_quoted(sent.name));
  }
  if (sent.goal && settings_.enforcement.certificate) {
    return fail(ErrorCode::kInvalid, "this server's certificate chooses the policy, so give none");
  }
  CompressRequest request{.name = sent.name,
                          .model = model->location.model,
                          .revision = model->location.revision,
                          .goal = sent.goal.value_or(Goal()),
                          .device = settings_.device};
  KV_ASSIGN(request.sent, accept_sources(std::move(sent.files)));

  std::unique_lock turn(compressing_, std::defer_lock);
  while (!turn.try_lock_for(std::chrono::milliseconds(50))) KV_TRY(progress("wait", 0, 1));
  request.enforcement = watch_.enforcement();
  return kvkeep::compress(store_, request, progress);
}

}  // namespace kvkeep
