// The size and `kl` of many policies after one prefill, for the tables of docs/policies.md:
//
//     policy_divergence MODEL TEXT_FILE POLICY...

#include <cstdio>

#include "app/engine.h"
#include "app/hub/hub.h"
#include "app/probe_questions.h"
#include "app/sources/text_file.h"
#include "base/machine.h"
#include "compress/divergence.h"
#include "compress/policy.h"
#include "runtime/generate.h"
#include "runtime/text/chat_template.h"

namespace kvkeep {
namespace {

constexpr int kAnswerTokens = 32;
constexpr int64_t kMaxTextBytes = 1 << 20;

Result<Reference> read_and_answer(Forward& forward, KvCache& cache, const ChatTemplate& chat,
                                  const SourceFile& file) {
  KV_ASSIGN(const ContextPrompt prompt, chat.encode_context(file.text));
  KV_TRY(prefill(forward, cache, prompt.tokens));
  std::vector<std::vector<int32_t>> questions;
  for (const std::string& question : probe_questions({&file, 1})) {
    KV_ASSIGN(questions.emplace_back(), chat.encode_question(question));
  }
  const int32_t stop = chat.end_of_turn();
  KV_ASSIGN(std::vector<Probe> probes,
            answer_greedily(forward, cache, questions, kAnswerTokens, {&stop, 1}));
  return Reference::record(forward, cache, std::move(probes));
}

Status measure(const std::string& name, const std::string& path, std::span<char*> policies) {
  KV_ASSIGN(const HubSettings hub, HubSettings::from_environment());
  KV_ASSIGN(const ModelLocation location, locate_model({.model = name}, hub));
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(location.folder));
  KV_ASSIGN(const ChatTemplate chat, ChatTemplate::load(location.folder, tokenizer));
  KV_ASSIGN(const std::string text, read_text(path, kMaxTextBytes));
  KV_ASSIGN(OpenDevice device, open_device({DeviceKind::kCpu, usable_cores()}));
  KV_ASSIGN(const Engine engine, Engine::load(std::move(device), location.folder));

  const Model& model = engine.model();
  Forward& forward = engine.forward();
  KvCache full(model);
  KV_ASSIGN(const Reference reference, read_and_answer(forward, full, chat, {path, text}));
  fmt::print("{}, {} tokens, {}\n", name, full.position(), engine.device().describe());
  for (const char* policy_text : policies) {
    KV_ASSIGN(const Policy policy, Policy::parse(policy_text));
    KvCache cache = full.share();
    KV_TRY(policy.apply(model, cache));
    KV_ASSIGN(const double kl, reference.divergence(forward, cache));
    fmt::print("{:<32} {:5.2f} bits  kl {:.5f}\n", policy_text, 16.0 * cache.bytes() / full.bytes(),
               kl);
    std::fflush(stdout);
  }
  return {};
}

}  // namespace
}  // namespace kvkeep

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  if (count < 4) {
    std::fputs("usage: policy_divergence MODEL TEXT_FILE POLICY...\n", stderr);
    return 2;
  }
  const kvkeep::Status status =
      kvkeep::measure(arguments[1], arguments[2], {arguments + 3, arguments + count});
  if (!status.ok()) fmt::print(stderr, "{}\n", status.error().message);
  return status.ok() ? 0 : 1;
}
