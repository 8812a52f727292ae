#include "app/serving/loader.h"

#include <algorithm>

#include "app/question.h"
#include "compress/context_record.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

Prepared on_nothing(ServedModel& model) {
  return {&model, {&model.engine.model(), "", KvCache(model.engine.model())}};
}

Result<std::optional<Prepared>> prepare_plain(ServedModel& model, const Inquiry& inquiry) {
  Prepared ready = on_nothing(model);
  KV_ASSIGN(ready.ids, inquiry.raw ? model.chat.tokenizer.encode_prompt(inquiry.turns[0].content)
                                   : model.chat.format.encode(inquiry.turns));
  if (ready.ids.empty()) return fail(ErrorCode::kInvalid, "the prompt is empty");
  KV_TRY(check_fit(model.engine.model().config, 0, ready.ids.size()));
  return ready;
}

}  // namespace

struct Loader::Order {
  const Inquiry& inquiry;
  const Enforcement& enforcement;
  bool busy;
  const Progress& progress;
  uint64_t commit_id;

  // A name is any bytes, so it comes last.
  std::string key(std::string_view part) const {
    return fmt::format("{} {} {}\n", commit_id, part, inquiry.model);
  }
};

Status Loader::load_chosen_models() {
  for (const std::string& name : settings_.models) {
    if (std::ranges::any_of(chosen_, [&](const auto& old) { return old->name == name; })) continue;
    KV_ASSIGN(chosen_.emplace_back(), load_chosen_model(name, settings_.device));
  }
  return {};
}

Result<std::optional<Prepared>> Loader::prepare(const Inquiry& inquiry,
                                                const Enforcement& enforcement, bool busy,
                                                const Progress& progress) {
  const auto resumed = [&](Result<std::optional<Prepared>> result) {
    if (result.ok() && *result) {
      Prepared& ready = **result;
      ready.reused_tokens = shelf_.resume(ready.footing, ready.ids);
    }
    return result;
  };
  for (const auto& model : chosen_) {
    if (model->name == inquiry.model) return resumed(prepare_plain(*model, inquiry));
  }
  if (!check_record_name(inquiry.model).ok()) {
    return fail(ErrorCode::kNotFound, "no context has a name of {} bytes", inquiry.model.size());
  }
  // A context takes several reads, which count only if no commit came between them.
  KV_ASSIGN(Record record, about(inquiry.model, store_.find_record(inquiry.model)));
  while (true) {
    const uint64_t commit_id = record.commit_id;
    auto result = prepare_context({inquiry, enforcement, busy, progress, commit_id});
    KV_ASSIGN(record, about(inquiry.model, store_.find_record(inquiry.model)));
    if (record.commit_id == commit_id) return resumed(std::move(result));
  }
}

Result<std::optional<Prepared>> Loader::prepare_context(const Order& order) {
  KV_ASSIGN(const ContextSummary context, find_context(store_, order.inquiry.model));
  KV_ASSIGN(ServedModel* const model, model_for(context, order.busy));
  if (model == nullptr) return std::nullopt;

  Prepared ready = on_nothing(*model);
  ready.commit_id = order.commit_id;
  KV_ASSIGN(ready.ruling, rule_on(order.enforcement, store_, model->engine, model->chat, context));
  KV_ASSIGN(const bool stands, context.chunks > 0 ? stand_on_chunks(order, context, ready)
                                                  : stand_on_whole(order, context, ready));
  if (!stands) return std::nullopt;
  return ready;
}

// Null if it must wait.
Result<ServedModel*> Loader::model_for(const ContextSummary& context, bool busy) {
  const auto made_it = [&](const auto& model) { return model->fingerprint == context.fingerprint; };
  if (!chosen_.empty()) {
    const auto found = std::ranges::find_if(chosen_, made_it);
    if (found != chosen_.end()) return found->get();
    return fail(ErrorCode::kNotFound, "the context {} was made with no --model of this server",
                json_quoted(context.name));
  }
  if (!settings_.only_owner_writes) {
    return fail(ErrorCode::kNotFound,
                "the context {} needs serve --model, since others may write to this server's store",
                json_quoted(context.name));
  }
  if (const auto found = std::ranges::find_if(on_demand_, made_it); found != on_demand_.end()) {
    on_demand_.splice(on_demand_.end(), on_demand_, found);
    return found->get();
  }
  if (on_demand_.size() == kMaxModelsOnDemand) {
    if (busy) return nullptr;
    shelf_.forget(on_demand_.front()->engine.model());
    on_demand_.pop_front();
  }
  Result<std::unique_ptr<ServedModel>> model = load_model_of(context, settings_.device);
  if (model.ok()) return on_demand_.emplace_back(*std::move(model)).get();
  // The cause would tell a caller what is in a folder of this machine.
  const std::string subject = "the model of " + json_quoted(context.name);
  settings_.warn(model.error().within(subject).message);
  return fail(ErrorCode::kIo,
              "{} is gone, changed or can't be loaded; the server's log says which, and serve "
              "--model says where it is now",
              subject);
}

Result<bool> Loader::stand_on_whole(const Order& order, const ContextSummary& context,
                                    Prepared& ready) {
  const Engine& engine = ready.model->engine;
  const Chat& chat = ready.model->chat;
  KV_ASSIGN(ready.ids, encode_turns(chat, order.inquiry.turns));
  KV_TRY(check_fit(engine.model().config, context.tokens, ready.ids.size()));

  const std::string key = order.key(ready.ruling.policy + " " + ready.ruling.certificate);
  ShelfHold held = shelf_.find(engine.model(), key);
  if (!held) {
    const bool stored = is_stored_under(ready.ruling, context);
    if (!shelf_.make_room(stored ? context.bytes : context.full_bytes) && order.busy) return false;
    KV_ASSIGN(KvCache cache, load_under(ready.ruling, store_, engine, chat, context,
                                        settings_.device.threads, order.progress));
    held = shelf_.add(engine.model(), key, std::move(cache));
    ++loads_;
  }
  ready.footing = {&engine.model(), key, held->footing.cache.share(), {held}};
  return true;
}

Result<bool> Loader::stand_on_chunks(const Order& order, const ContextSummary& context,
                                     Prepared& ready) {
  const Model& model = ready.model->engine.model();
  Footing& footing = ready.footing;
  bool must_wait = false;
  const auto load = [&](const Record& chunk) -> Result<KvCache> {
    const std::string key = order.key(chunk.name);
    ShelfHold held = shelf_.find(model, key);
    if (!held) {
      KV_ASSIGN(const ContextManifest manifest, manifest_of(chunk));
      must_wait = !shelf_.make_room(manifest.summary.bytes) && order.busy;
      if (must_wait) return fail(ErrorCode::kExhausted, "there is no room for a chunk");
      KV_ASSIGN(LoadedContext loaded, load_record(store_, chunk, model, context.fingerprint));
      held = shelf_.add(model, key, std::move(loaded.cache));
      ++loads_;
    }
    footing.key += key;
    return footing.holds.emplace_back(held)->footing.cache.share();
  };
  const int max_tokens = answer_limit(ready.ruling, order.inquiry.settings.max_tokens);
  Result<PosedQuestion> posed = pose_to_chunks(store_, model, ready.model->chat, context,
                                               order.inquiry.turns, {max_tokens, 0, load});
  if (must_wait) return false;
  KV_TRY(posed);
  KV_TRY(check_fit(model.config, posed->cache.position(), posed->ids.size()));
  footing.cache = std::move(posed->cache);
  ready.ids = std::move(posed->ids);
  ready.files = std::move(posed->files);
  return true;
}

}  // namespace kvkeep
