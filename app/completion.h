// Generation as text, for `ask`, `generate` and the server.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/stopwatch.h"
#include "runtime/generate.h"
#include "runtime/text/tokenizer.h"

namespace kvkeep {

// Gets text as it is written, in whole characters. An error stops the work and becomes its result.
using TextSink = std::function<Status(std::string_view text)>;

struct CompletionSettings {
  int max_tokens = 512;
  Sampling sampling;  // Greedy, unless set.
  TextSink on_text = [](std::string_view) { return Status(); };
  Stopwatch since;  // first_token_seconds counts from here.
  // UTF-8, and not empty. The text ends before the first of them that it comes to hold.
  std::vector<std::string> stop_texts;
};

struct Completion {
  std::vector<int32_t> ids;  // Without the stop token.
  std::string text;
  StopReason reason = StopReason::kMaxTokens;
  double first_token_seconds = 0;
};

// Turns a generation's tokens into text. What may be the start of a stop text is held back from
// `on_text` until that is settled.
class Transcript {
 public:
  Transcript(const Tokenizer& tokenizer, CompletionSettings settings)
      : decoder_(tokenizer), settings_(std::move(settings)) {}
  Transcript(const Transcript&) = delete;

  // `options` with the limit, the sampling and callbacks to this, which must outlive their use.
  GenerateOptions attach(GenerateOptions options);

  Result<Completion> finish(Generation generation);

 private:
  Status add(std::string_view piece, bool is_last);

  StreamDecoder decoder_;
  CompletionSettings settings_;
  std::string text_;
  size_t sent_ = 0;  // Of `text_`. No stop text can begin before it.
  bool stopped_ = false;
  std::optional<double> first_token_seconds_;
};

// generate(), through a Transcript.
Result<Completion> complete(Forward& forward, KvCache& cache, const Tokenizer& tokenizer,
                            std::span<const int32_t> prompt, GenerateOptions options,
                            const CompletionSettings& settings);

}  // namespace kvkeep
