#include "app/ask.h"

#include <future>

namespace kvkeep {
namespace {

Result<ModelFiles> find_context_model(const ContextSummary& context, const std::string& chosen,
                                      const Progress& progress) {
  if (!chosen.empty()) return find_model({.model = chosen}, progress);
  Result<ModelFiles> files = find_model(parse_model_reference(context.model), progress);
  if (files.ok() || files.error().code != ErrorCode::kNotFound) return files;
  return fail(ErrorCode::kNotFound, "the model of '{}' is gone ({}); --model says where it is now",
              context.name, files.error().message);
}

// The oldest exchanges are left out until the rest fit in `room` tokens.
Result<std::vector<Message>> last_turns(const Chat& chat, std::span<const Exchange> history,
                                        std::string_view question, int room) {
  for (;; history = history.subspan(1)) {
    std::vector<Message> turns;
    for (const Exchange& exchange : history) {
      turns.push_back({Role::kUser, exchange.question});
      turns.push_back({Role::kAssistant, exchange.answer});
    }
    turns.push_back({Role::kUser, std::string(question)});
    if (history.empty()) return turns;
    KV_ASSIGN(const std::vector<int32_t> ids, encode_turns(chat, turns));
    if (std::ssize(ids) <= room) return turns;
  }
}

}  // namespace

Result<OpenContext> OpenContext::open(Store& store, const ContextRequest& request,
                                      const Progress& progress) {
  KV_ASSIGN(const ContextSummary context, find_context(store, request.name));
  KV_ASSIGN(const ModelFiles files, find_context_model(context, request.model, progress));
  std::future<Result<Chat>> loading_chat = std::async(std::launch::async, load_chat, files);
  KV_ASSIGN(OpenDevice device, open_device(request.device));
  KV_ASSIGN(Engine engine, Engine::load(std::move(device), files.location.folder));
  // Read while the tokenizer loads, and so before we know that the model is the right one.
  Result<LoadedContext> loaded =
      context.chunks > 0 ? LoadedContext{context, KvCache(engine.model())}
                         : load_context(store, request.name, engine.model(), context.fingerprint);
  KV_ASSIGN(Chat chat, loading_chat.get());

  KV_ASSIGN(const Digest fingerprint, context_fingerprint(engine.model(), chat));
  if (fingerprint != context.fingerprint) {
    return fail(ErrorCode::kInvalid,
                "'{}' was made with other weights, settings or tokenizer than {} has now; give "
                "--model the original, or compress again",
                context.name, files.location.model);
  }
  KV_TRY(loaded);
  KV_ASSIGN(const Ruling ruling,
            rule_on(request.enforcement, store, engine, chat, loaded->summary));
  OpenContext opened(store, request, std::move(engine), std::move(chat), *std::move(loaded));
  KV_TRY(opened.obey(ruling, progress));
  return opened;
}

Status OpenContext::obey(const Ruling& ruling, const Progress& progress) {
  if (ruling.policy != ruling_.policy || ruling.certificate != ruling_.certificate) {
    context_.cache = KvCache(engine_.model());
    KV_ASSIGN(context_.cache, load_under(ruling, *store_, engine_, chat_, summary(),
                                         request_.device.threads, progress));
  }
  ruling_ = ruling;
  return {};
}

Status OpenContext::allow_follow_ups(const Progress& progress) {
  if (ruling_.certificate.empty()) return {};
  KV_ASSIGN(const ContextSummary now, find_context(*store_, summary().name));
  if (now.recipe != summary().recipe) {
    return fail(ErrorCode::kNotFound, "'{}' has been replaced since the chat began", now.name);
  }
  request_.enforcement.decoding.lone_question = false;
  KV_ASSIGN(const Ruling ruling, rule_on(request_.enforcement, *store_, engine_, chat_, summary()));
  return obey(ruling, progress);
}

Result<PosedQuestion> OpenContext::pose(std::span<const Message> turns, int max_tokens) const {
  if (summary().chunks > 0) {
    return pose_to_chunks(*store_, engine_.model(), chat_, summary(), turns,
                          {max_tokens, request_.max_chunks});
  }
  KV_ASSIGN(std::vector<int32_t> ids, encode_turns(chat_, turns));
  return PosedQuestion{cache().share(), std::move(ids)};
}

Result<Answer> OpenContext::ask(std::string_view question, CompletionSettings settings,
                                std::span<const Exchange> history) const {
  KV_CHECK(history.empty() || ruling_.certificate.empty());
  const ModelConfig& config = engine_.model().config;
  settings.max_tokens = answer_limit(ruling_, settings.max_tokens);
  KV_ASSIGN(
      const std::vector<Message> turns,
      last_turns(chat_, history, question, room_for_turns(config, summary(), settings.max_tokens)));
  KV_ASSIGN(PosedQuestion posed, pose(turns, settings.max_tokens));
  KV_TRY(check_fit(config, posed.cache.position(), posed.ids.size()));

  Answer answer{.cached_tokens = posed.cache.position(),
                .question_tokens = static_cast<int>(posed.ids.size()),
                .chunks = posed.chunks,
                .files = std::move(posed.files)};
  const GenerateOptions options{.stop_ids = chat_.stop_ids,
                                .sealer = sealer_for_turns(engine_.model(), ruling_)};
  KV_ASSIGN(answer.completion, complete(engine_.forward(), posed.cache, chat_.tokenizer, posed.ids,
                                        options, settings));
  return answer;
}

Result<SourceState> OpenContext::check_sources() const {
  KV_ASSIGN(const ContextDescription description, describe_context(*store_, summary().name));
  return check_origin(description.source.origin);
}

}  // namespace kvkeep
