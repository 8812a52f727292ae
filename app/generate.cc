#include "app/generate.h"

#include "app/model_files.h"
#include "app/stored_prefixes.h"
#include "base/machine.h"
#include "compress/policy.h"
#include "compress/study.h"

namespace kvkeep {

Result<Generated> generate_text(Store* store, const GenerateRequest& request,
                                const Progress& progress) {
  KV_ASSIGN(const Policy policy, Policy::parse(request.policy));
  KV_ASSIGN(OpenDevice device, open_device(request.device));
  KV_ASSIGN(const ModelFiles files,
            find_model({.model = request.model, .parts = ModelParts::kTokenizer}, progress));
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(files.location.folder));
  KV_ASSIGN(std::vector<int32_t> prompt_ids, tokenizer.encode_prompt(request.prompt));
  if (prompt_ids.empty()) return fail(ErrorCode::kInvalid, "the prompt is empty");
  KV_TRY(check_window(files.config, std::ssize(prompt_ids)));
  if (device.kind == DeviceKind::kCpu) {
    KV_TRY(check_host_memory(prefill_bytes(files.config, prompt_ids.size()),
                             fmt::format("a prompt of {} tokens", prompt_ids.size())));
  }

  KV_ASSIGN(const auto folder, find_weights(files, progress));
  KV_ASSIGN(const Engine engine, Engine::load(std::move(device), folder));
  KvCache cache(engine.model());
  KV_TRY(cache.reserve(prompt_ids.size() +
                       std::min(request.completion.max_tokens, kReservedAnswerTokens)));
  KV_ASSIGN(const int cached_tokens,
            read_prefix(store, engine.forward(), cache, prompt_ids, progress));
  auto unread = std::span<const int32_t>(prompt_ids).subspan(cache.position());
  if (!policy.lossless() && prompt_ids.size() > 1) {
    // The last token is held back, so that the first new one sees the policy's cache too.
    const auto read = std::span<const int32_t>(prompt_ids).first(prompt_ids.size() - 1);
    if (unread.size() > 1) {
      KV_TRY(prefill(engine.forward(), cache, read.subspan(cache.position()), progress));
    }
    // With no template, the first token is the one that attention rests on.
    Study study(engine.forward(), {read.begin(), read.end()}, 1, plain_prompts(tokenizer),
                request.device.threads);
    KV_TRY(policy.apply(cache, study, progress));
    unread = unread.last(1);
  }
  GenerateOptions options{.stop_ids = files.config.stop_ids,
                          .sealer = policy.sealer(engine.model()),
                          .progress = progress};
  KV_ASSIGN(Completion completion, complete(engine.forward(), cache, tokenizer, unread,
                                            std::move(options), request.completion));
  return Generated{std::move(prompt_ids), std::move(completion), cached_tokens};
}

}  // namespace kvkeep
