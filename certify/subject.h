// A model as it is put to the test: it reads a context, and only then hears a question.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "certify/data_set.h"
#include "compress/divergence.h"
#include "compress/policy.h"
#include "compress/study.h"
#include "runtime/forward.h"
#include "runtime/text/chat_template.h"

namespace kvkeep {

inline constexpr int kDefaultAnswerTokens = 32;

struct Subject {
  Forward* forward;
  Tokenizer tokenizer;
  ChatTemplate format;
  std::vector<int32_t> stop_ids;
  int max_tokens = kDefaultAnswerTokens;
  int threads = 1;

  // Greedy answers to each question on the cache beside it, as one batch.
  Result<std::vector<Probe>> answer(std::vector<KvCache> caches,
                                    std::span<const std::vector<int32_t>> questions) const;
  std::string text_of(const Probe& probe) const;
};

// Whether an error says nothing of the policy under which it came, such as a lack of memory.
bool is_the_machines_fault(const Error& error);

// A document as tokens.
struct Prompt {
  ContextPrompt context;
  std::vector<std::vector<int32_t>> questions;
};

// Fails, with the line, if a question and its answer don't fit in the window after the context.
Result<Prompt> encode_questions(const Subject& subject, ContextPrompt context,
                                const Document& document);

// One prefill, and the calibration work, for all of a context's policies.
class Prefilled {
 public:
  static Result<Prefilled> read(const Subject& subject, const ContextPrompt& context,
                                const Progress& progress = no_progress);

  const KvCache& full() const { return full_; }
  // Worth its memory only where several policies follow. See Study.
  void keep_samples() { study_.keep_samples(); }
  Result<KvCache> under(const Policy& policy, const Progress& progress = no_progress);

 private:
  Prefilled(KvCache full, Study study) : full_(std::move(full)), study_(std::move(study)) {}

  KvCache full_;
  Study study_;
};

}  // namespace kvkeep
