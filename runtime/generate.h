// Reading a long input, and writing on from it: for one sequence, or for many in shared passes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/progress.h"
#include "base/result.h"
#include "runtime/forward.h"
#include "runtime/kv_cache.h"
#include "runtime/sampler.h"

namespace kvkeep {

// Adds `ids` to the cache a chunk at a time, and returns the logits after the last, valid until
// `forward` is used again. Reports tokens as the stage "prefill"; if that stops it, the cache holds
// the chunks done. Fails with kInvalid, before any work, if there are no ids or they don't fit in
// the model's window; and after it, naming the layer, if the model's numbers are not finite.
Result<std::span<const float>> prefill(Forward& forward, KvCache& cache,
                                       std::span<const int32_t> ids,
                                       const Progress& progress = no_progress);

// About the memory that a prefill of `tokens` tokens needs on a CPU, beside the weights.
size_t prefill_bytes(const ModelConfig& config, int tokens);

// Room for this much of the answer is made with the prompt's, so that the prompt isn't copied.
inline constexpr int kReservedAnswerTokens = 1024;

struct GenerateOptions {
  int max_tokens = 0;
  Sampling sampling;              // Greedy, unless set.
  std::vector<int32_t> stop_ids;  // Usually the configuration's, and the chat template's.
  Sealer sealer;                  // The prompt is read exactly; sealing starts after it.
  Progress progress = no_progress;
  // Gets each token as soon as it is chosen. An error stops the work and becomes its result.
  std::function<Status(int32_t id)> on_token;
  // Asked after on_token(). True ends the work with kStopText.
  std::function<bool()> has_stop_text;
};

enum class StopReason { kStopToken, kStopText, kMaxTokens, kWindow };

struct Generation {
  std::vector<int32_t> ids;  // Without the stop token.
  StopReason reason = StopReason::kMaxTokens;
};

// One sequence on its way through its prompt and its answer, a pass at a time. Any generators of
// one model can share a pass, so a batch may change between any two.
class Generator {
 public:
  // The cache outlives it. Fails with kInvalid as prefill() does, or for bad sampling settings.
  static Result<Generator> start(const ModelConfig& config, KvCache& cache,
                                 std::span<const int32_t> prompt, GenerateOptions options);

  // One pass, with the next token of each that is writing, and a chunk's worth of the others'
  // prompts, the shortest first. None may have ended. Those that share a context should be
  // neighbours, so that it is read once. One's failure ends it alone; the device's ends all.
  static void step(Forward& forward, std::span<Generator* const> generators);

  bool ended() const { return end_.has_value(); }
  // Once it has ended.
  Result<Generation> result() const;

  // The prompt, and then the tokens chosen so far, without any stop token.
  std::span<const int32_t> ids() const { return ids_; }

 private:
  Generator(KvCache& cache, std::span<const int32_t> prompt, GenerateOptions options,
            Sampler sampler);

  int unread() const { return static_cast<int>(ids_.size()) - read_; }
  bool writing() const { return read_ >= prompt_tokens_; }
  Result<Sequence> next_sequence(int tokens);
  Status take_pass(const Sequence& sequence, std::span<const float> logits, int window);

  KvCache* cache_;
  GenerateOptions options_;
  Sampler sampler_;
  std::vector<int32_t> ids_;
  int prompt_tokens_;
  int read_ = 0;  // Of `ids_`, that are in the cache.
  std::optional<Result<StopReason>> end_;
};

// Prefills `prompt` and goes on from there. The cache ends up with every token but the last that
// was chosen, which is the stop token if there was one. If `max_tokens` is 0, nothing is read.
Result<Generation> generate(Forward& forward, KvCache& cache, std::span<const int32_t> prompt,
                            const GenerateOptions& options);

}  // namespace kvkeep
