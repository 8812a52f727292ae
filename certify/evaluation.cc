#include "certify/evaluation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/stopwatch.h"

namespace kvkeep {
namespace {

// The full cache's distributions are held for this many questions at a time.
constexpr size_t kBatchQuestions = 16;

// Of one policy on one document.
struct Measures {
  double score = 0;
  double loss = 0;
  double kl = 0;
  double bytes = 0;
  double seconds = 0;
  double answer_seconds = 0;
};

struct DocumentMeasures {
  Measures full;  // Its seconds are the prefill's.
  std::vector<Measures> policies;
};

class DocumentRun {
 public:
  DocumentRun(const Subject& subject, const Scorer& scorer, const Document& document,
              const Prompt& prompt)
      : subject_(subject), scorer_(scorer), document_(document), prompt_(prompt) {}

  Result<DocumentMeasures> run(std::span<const Policy> policies) {
    const Stopwatch reading;
    KV_ASSIGN(Prefilled prefilled, Prefilled::read(subject_, prompt_.context));
    measures_.full = {.bytes = double(prefilled.full().bytes()), .seconds = reading.seconds()};
    if (policies.size() > 1) prefilled.keep_samples();
    for (const Policy& policy : policies) {
      const Stopwatch compressing;
      Result<KvCache> cache = prefilled.under(policy);
      if (!cache.ok()) return cache.error().within(policy.text());
      measures_.policies.push_back(
          {.bytes = double(cache->bytes()), .seconds = compressing.seconds()});
      caches_.push_back(*std::move(cache));
    }
    for (size_t first = 0; first < prompt_.questions.size(); first += kBatchQuestions) {
      KV_TRY(ask_batch(prefilled.full(), policies, first));
    }
    for (size_t i = 0; i < policies.size(); ++i) {
      Measures& measures = measures_.policies[i];
      if (policies[i].lossless()) {
        measures.score = measures_.full.score;
        measures.answer_seconds = measures_.full.answer_seconds;
      } else {
        measures.kl /= answer_tokens_;
      }
      measures.loss = measures_.full.score - measures.score;
    }
    return std::move(measures_);
  }

 private:
  Status ask_batch(const KvCache& full, std::span<const Policy> policies, size_t first) {
    KV_ASSIGN(const std::vector<Probe> probes, ask(full, first, {}, measures_.full));
    if (std::ranges::all_of(policies, &Policy::lossless)) return {};
    KV_ASSIGN(const Reference reference, Reference::record(*subject_.forward, full, probes));
    size_t tokens = 0;
    for (const Probe& probe : probes) tokens += probe.answer.size();
    answer_tokens_ += tokens;
    for (size_t i = 0; i < policies.size(); ++i) {
      if (policies[i].lossless()) continue;
      KV_TRY(ask(caches_[i], first, probes, measures_.policies[i]));
      KV_ASSIGN(const double kl, reference.divergence(*subject_.forward, caches_[i]));
      measures_.policies[i].kl += kl * tokens;
    }
    return {};
  }

  // Answers and scores a batch. `full` is empty when these are the full cache's own answers.
  Result<std::vector<Probe>> ask(const KvCache& cache, size_t first, std::span<const Probe> full,
                                 Measures& measures) const {
    const auto rest = std::span(prompt_.questions).subspan(first);
    const Stopwatch answering;
    KV_ASSIGN(std::vector<Probe> probes,
              answer_greedily(*subject_.forward, cache,
                              rest.first(std::min(rest.size(), kBatchQuestions)),
                              subject_.max_tokens, subject_.stop_ids));
    measures.answer_seconds += answering.seconds();
    if (full.empty()) full = probes;
    for (size_t i = 0; i < probes.size(); ++i) {
      KV_ASSIGN(const double score,
                scorer_.score(document_.questions[first + i], subject_.text_of(probes[i]),
                              subject_.text_of(full[i])));
      measures.score += score / prompt_.questions.size();
    }
    return probes;
  }

  const Subject& subject_;
  const Scorer& scorer_;
  const Document& document_;
  const Prompt& prompt_;
  std::vector<KvCache> caches_;
  DocumentMeasures measures_;
  size_t answer_tokens_ = 0;
};

PolicyEvaluation summarise(std::span<const Measures> documents) {
  const auto of = [&](double Measures::*measure) {
    std::vector<double> values;
    for (const Measures& document : documents) values.push_back(document.*measure);
    return estimate(values);
  };
  return {of(&Measures::score), of(&Measures::loss),    of(&Measures::kl),
          of(&Measures::bytes), of(&Measures::seconds), of(&Measures::answer_seconds)};
}

}  // namespace

Estimate estimate(std::span<const double> values) {
  const double count = values.size();
  Estimate result{std::accumulate(values.begin(), values.end(), 0.0) / count};
  double squares = 0;
  for (const double value : values) squares += (value - result.mean) * (value - result.mean);
  if (count > 1) result.standard_error = std::sqrt(squares / (count - 1) / count);
  return result;
}

Result<Evaluation> evaluate(const Subject& subject, std::span<const Document> documents,
                            std::span<const Prompt> prompts, std::span<const Policy> policies,
                            const Scorer& scorer, const Progress& progress) {
  std::vector<double> tokens;
  for (const Prompt& prompt : prompts) tokens.push_back(prompt.context.tokens.size());
  const int64_t total = std::accumulate(tokens.begin(), tokens.end(), 0.0);
  std::vector<Measures> full;
  std::vector<std::vector<Measures>> by_policy(policies.size());
  int64_t done = 0;
  for (size_t d = 0; d < documents.size(); done += tokens[d++]) {
    KV_TRY(progress("evaluate", done, total));
    const auto measures = DocumentRun(subject, scorer, documents[d], prompts[d]).run(policies);
    if (!measures.ok()) {
      return measures.error().within(
          fmt::format("the document on line {}", documents[d].questions.front().line));
    }
    full.push_back(measures->full);
    for (size_t i = 0; i < policies.size(); ++i) by_policy[i].push_back(measures->policies[i]);
  }
  KV_TRY(progress("evaluate", total, total));

  const PolicyEvaluation baseline = summarise(full);
  Evaluation evaluation{{}, baseline.score, baseline.bytes, estimate(tokens), baseline.seconds};
  std::ranges::transform(by_policy, std::back_inserter(evaluation.policies), summarise);
  return evaluation;
}

}  // namespace kvkeep
