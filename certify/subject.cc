#include "certify/subject.h"

#include <algorithm>

#include "runtime/generate.h"

namespace kvkeep {

Result<std::vector<Probe>> Subject::answer(std::vector<KvCache> caches,
                                           std::span<const std::vector<int32_t>> questions) const {
  return answer_greedily(*forward, std::move(caches), questions, max_tokens, stop_ids);
}

std::string Subject::text_of(const Probe& probe) const {
  const bool stopped = std::ranges::count(stop_ids, probe.answer.back()) != 0;
  return tokenizer.decode(std::span(probe.answer).first(probe.answer.size() - stopped));
}

bool is_the_machines_fault(const Error& error) {
  return error.code == ErrorCode::kIo || error.code == ErrorCode::kExhausted ||
         error.code == ErrorCode::kCancelled;
}

Result<Prompt> encode_questions(const Subject& subject, ContextPrompt context,
                                const Document& document) {
  Prompt prompt{std::move(context)};
  for (const Question& question : document.questions) {
    const std::string place = fmt::format("line {}", question.line);
    Result<std::vector<int32_t>> ids = subject.format.encode_question(question.text);
    if (!ids.ok()) return ids.error().within(place);
    const int64_t tokens = prompt.context.tokens.size() + ids->size() + subject.max_tokens;
    const Status fit = check_window(subject.forward->model().config, tokens);
    if (!fit.ok()) return fit.error().within(place + ": the context, question and answer");
    prompt.questions.push_back(*std::move(ids));
  }
  return prompt;
}

Result<Prefilled> Prefilled::read(const Subject& subject, const ContextPrompt& context,
                                  const Progress& progress) {
  KvCache full(subject.forward->model());
  KV_TRY(prefill(*subject.forward, full, context.tokens, progress));
  Study study(*subject.forward, context.tokens, context.template_tokens,
              chat_prompts(subject.format, subject.tokenizer), subject.threads);
  return Prefilled(std::move(full), std::move(study));
}

Result<KvCache> Prefilled::under(const Policy& policy, const Progress& progress) {
  KvCache cache = full_.share();
  KV_TRY(policy.apply(cache, study_, progress));
  return cache;
}

}  // namespace kvkeep
