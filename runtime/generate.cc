#include "runtime/generate.h"

#include <algorithm>
#include <array>

#include "runtime/finite_check.h"

namespace kvkeep {
namespace {

// A long prompt slows the answers that share its passes, so beside them it gets less of a chunk.
constexpr int kSharedPassDivisor = 4;

Status check_prompt(const ModelConfig& config, const KvCache& cache, std::span<const int32_t> ids) {
  if (ids.empty()) return fail(ErrorCode::kInvalid, "the prompt is empty");
  KV_TRY(check_window(config, cache.position() + std::ssize(ids)));
  return check_vocabulary(config, ids);
}

}  // namespace

Result<std::span<const float>> prefill(Forward& forward, KvCache& cache,
                                       std::span<const int32_t> ids, const Progress& progress) {
  KV_TRY(check_prompt(forward.model().config, cache, ids));
  const int total = static_cast<int>(ids.size());
  KV_TRY(progress("prefill", 0, total));
  KV_TRY(cache.reserve(total));

  std::span<const float> logits;
  for (int done = 0; done < total;) {
    const int tokens = std::min(forward.chunk_tokens(), total - done);
    const Sequence chunk{&cache, ids.subspan(done, tokens), done + tokens == total ? 1 : 0};
    KV_ASSIGN(logits, forward.run({&chunk, 1}));
    done += tokens;
    KV_TRY(progress("prefill", done, total));
  }
  KV_TRY(check_finite(logits, cache));
  return logits;
}

size_t prefill_bytes(const ModelConfig& config, int tokens) {
  return full_cache_bytes(config, tokens) + working_bytes(config, kCpuChunkTokens);
}

Generator::Generator(KvCache& cache, std::span<const int32_t> prompt, GenerateOptions options,
                     Sampler sampler)
    : cache_(&cache),
      options_(std::move(options)),
      sampler_(std::move(sampler)),
      ids_(prompt.begin(), prompt.end()),
      prompt_tokens_(static_cast<int>(prompt.size())) {
  if (options_.max_tokens <= 0) end_ = StopReason::kMaxTokens;
}

Result<Generator> Generator::start(const ModelConfig& config, KvCache& cache,
                                   std::span<const int32_t> prompt, GenerateOptions options) {
  KV_ASSIGN(Sampler sampler, Sampler::make(options.sampling));
  KV_TRY(check_prompt(config, cache, prompt));
  return Generator(cache, prompt, std::move(options), std::move(sampler));
}

// Tiles are sealed and room is made here, since a failure within the pass would end the others too.
Result<Sequence> Generator::next_sequence(int tokens) {
  if (read_ == 0) KV_TRY(options_.progress("prefill", 0, prompt_tokens_));
  if (writing()) KV_TRY(seal_full_tiles(*cache_, options_.sealer));
  KV_TRY(cache_->reserve(unread()));
  return Sequence{cache_, std::span(ids_).subspan(read_, tokens), tokens == unread() ? 1 : 0};
}

Status Generator::take_pass(const Sequence& sequence, std::span<const float> logits, int window) {
  read_ += static_cast<int>(sequence.ids.size());
  if (read_ <= prompt_tokens_) KV_TRY(options_.progress("prefill", read_, prompt_tokens_));
  if (!writing()) return {};
  if (read_ == prompt_tokens_) KV_TRY(check_finite(logits, *cache_));

  KV_ASSIGN(const int32_t id, sampler_.pick(logits));
  if (std::ranges::count(options_.stop_ids, id) != 0) {
    end_ = StopReason::kStopToken;
    return {};
  }
  ids_.push_back(id);
  if (options_.on_token) KV_TRY(options_.on_token(id));
  if (options_.has_stop_text && options_.has_stop_text()) {
    end_ = StopReason::kStopText;
  } else if (std::ssize(ids_) - prompt_tokens_ == options_.max_tokens) {
    end_ = StopReason::kMaxTokens;
  } else if (cache_->position() == window) {
    end_ = StopReason::kWindow;
  }
  return {};
}

void Generator::step(Forward& forward, std::span<Generator* const> generators) {
  std::vector<Generator*> waiting(generators.begin(), generators.end());
  std::ranges::stable_sort(waiting, {}, &Generator::unread);
  int prompt_room = forward.chunk_tokens();
  if (std::ranges::any_of(waiting, &Generator::writing)) {
    prompt_room = ceil_div(prompt_room, kSharedPassDivisor);
  }

  std::vector<Generator*> members;
  std::vector<Sequence> sequences;
  for (Generator* generator : waiting) {
    KV_CHECK(!generator->ended());
    const int tokens = generator->writing() ? 1 : std::min(generator->unread(), prompt_room);
    if (tokens == 0) continue;
    const Result<Sequence> sequence = generator->next_sequence(tokens);
    if (!sequence.ok()) {
      generator->end_ = sequence.error();
      continue;
    }
    if (!generator->writing()) prompt_room -= tokens;
    members.push_back(generator);
    sequences.push_back(*sequence);
  }
  if (members.empty()) return;

  const ModelConfig& config = forward.model().config;
  const Result<std::span<const float>> logits = forward.run(sequences);
  for (size_t i = 0, first = 0; i < members.size(); ++i) {
    const size_t floats = static_cast<size_t>(sequences[i].logit_rows) * config.vocabulary;
    const Status status =
        logits.ok()
            ? members[i]->take_pass(sequences[i], logits->subspan(first, floats), config.window)
            : logits.error();
    if (!status.ok()) members[i]->end_ = status.error();
    first += floats;
  }
}

Result<Generation> Generator::result() const {
  KV_CHECK(end_.has_value());
  KV_TRY(*end_);
  return Generation{{ids_.begin() + prompt_tokens_, ids_.end()}, **end_};
}

Result<Generation> generate(Forward& forward, KvCache& cache, std::span<const int32_t> prompt,
                            const GenerateOptions& options) {
  KV_ASSIGN(Generator generator, Generator::start(forward.model().config, cache, prompt, options));
  if (!generator.ended()) {
    KV_TRY(cache.reserve(prompt.size() + std::min(options.max_tokens, kReservedAnswerTokens)));
  }
  while (!generator.ended()) Generator::step(forward, std::array{&generator});
  return generator.result();
}

}  // namespace kvkeep
