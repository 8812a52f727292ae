#include "certify/model_trial.h"

#include <map>

namespace kvkeep {
namespace {

using Ids = std::vector<int32_t>;

// Answers on one document. It is prefilled, and compressed, only once the log lacks an answer.
class Answers {
 public:
  Answers(const ModelTrial& with, size_t document)
      : with_(with), document_(document), prompt_(with.prompts[document]) {
    context_key_ = to_hex(Sha256()
                              .add(to_hex(with.setup))
                              .field("context", std::as_bytes(std::span(prompt_.context.tokens)))
                              .finish());
  }

  size_t document() const { return document_; }
  bool worked() const { return prefilled_.has_value(); }

  // Without their scores.
  Result<std::vector<Attempt>> of(size_t question, std::span<const Policy> policies) {
    const Ids& ids = prompt_.questions[question];
    std::vector<const Policy*> batch;
    for (const Policy& policy : policies) {
      if (with_.log.find(key(ids, policy))) continue;
      KV_TRY(compress(policy));
      const Result<KvCache>& cache = caches_.at(policy.text());
      if (cache.ok()) {
        batch.push_back(&policy);
      } else {
        KV_TRY(log_failure(ids, policy, cache.error()));
      }
    }
    if (!batch.empty()) KV_TRY(answer(ids, batch));
    std::vector<Attempt> attempts;
    for (const Policy& policy : policies) attempts.push_back(*with_.log.find(key(ids, policy)));
    return attempts;
  }

 private:
  Digest key(const Ids& question, const Policy& policy) const {
    return Sha256()
        .field(context_key_, policy.text())
        .field("question", std::as_bytes(std::span(question)))
        .finish();
  }

  Status compress(const Policy& policy) {
    if (!prefilled_) {
      KV_ASSIGN(prefilled_, Prefilled::read(with_.subject, prompt_.context));
      prefilled_->keep_samples();
    }
    if (!caches_.contains(policy.text())) caches_.emplace(policy.text(), prefilled_->under(policy));
    return {};
  }

  Status log_failure(const Ids& question, const Policy& policy, const Error& error) {
    if (policy.lossless() || is_the_machines_fault(error)) return error;
    const double size = prefilled_->full().bytes();
    return with_.log.add(key(question, policy), {0, size, error.message, /*failed=*/true});
  }

  Status answer(const Ids& question, std::span<const Policy* const> batch) {
    std::vector<KvCache> caches;
    for (const Policy* policy : batch) caches.push_back(caches_.at(policy->text())->share());
    const auto probes =
        with_.subject.answer(std::move(caches), std::vector(batch.size(), question));
    if (!probes.ok() && batch.size() == 1) return log_failure(question, *batch[0], probes.error());
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!probes.ok()) {  // One NaN ends a batch, so each is tried alone.
        KV_TRY(answer(question, batch.subspan(i, 1)));
        continue;
      }
      const double size = caches_.at(batch[i]->text())->bytes();
      KV_TRY(
          with_.log.add(key(question, *batch[i]), {0, size, with_.subject.text_of((*probes)[i])}));
    }
    return {};
  }

  const ModelTrial& with_;
  size_t document_;
  const Prompt& prompt_;
  std::string context_key_;
  std::optional<Prefilled> prefilled_;
  std::map<std::string, Result<KvCache>> caches_;
};

class Runner {
 public:
  Runner(const ModelTrial& with, const Trial& trial) : with_(with), trial_(trial) {}

  bool worked() const { return answers_ && answers_->worked(); }

  Result<Outcome> run(const Request& request, std::span<const size_t> open) {
    Outcome outcome;
    for (const QuestionPlace& place : request.choices) {
      if (!answers_ || answers_->document() != place.document) {
        answers_.emplace(with_, place.document);
      }
      const Question& question = with_.documents[place.document].questions[place.question];
      KV_ASSIGN(const Policy full, Policy::parse("full"));
      KV_ASSIGN(std::vector<Attempt> attempts, answers_->of(place.question, {&full, 1}));
      outcome = {question.id,
                 request.group,
                 question.task,
                 question.text,
                 int(with_.prompts[place.document].context.tokens.size()),
                 std::move(attempts[0])};
      KV_ASSIGN(outcome.full.score,
                with_.scorer.score(question, outcome.full.answer, outcome.full.answer));
      if (!trial_.contract().could_degrade(outcome.full.score)) continue;
      KV_TRY(add_attempts(question, place.question, open, outcome));
      break;
    }
    return outcome;
  }

 private:
  Status add_attempts(const Question& question, size_t index, std::span<const size_t> open,
                      Outcome& outcome) {
    std::vector<Policy> policies;
    for (const size_t i : open) {
      KV_ASSIGN(Policy policy, Policy::parse(trial_.grid().candidates[i].policy));
      policies.push_back(std::move(policy));
    }
    KV_ASSIGN(std::vector<Attempt> attempts, answers_->of(index, policies));
    // Equal answers get one score, so that a user's slow or noisy scorer is asked once.
    std::map<std::string, double> scores = {{outcome.full.answer, outcome.full.score}};
    outcome.attempts.resize(trial_.grid().candidates.size());
    for (size_t i = 0; i < open.size(); ++i) {
      Attempt& attempt = attempts[i];
      if (!attempt.failed && !scores.contains(attempt.answer)) {
        KV_ASSIGN(scores[attempt.answer],
                  with_.scorer.score(question, attempt.answer, outcome.full.answer));
      }
      attempt.score = attempt.failed ? 0 : scores[attempt.answer];
      outcome.attempts[open[i]] = std::move(attempt);
    }
    return {};
  }

  const ModelTrial& with_;
  const Trial& trial_;
  std::optional<Answers> answers_;
};

}  // namespace

Status run_trial(const ModelTrial& with, std::span<const Request> requests, Trial& trial,
                 const Progress& progress) {
  Runner runner(with, trial);
  const int64_t total = std::ssize(requests);
  for (int64_t done = 0; done < total; ++done) {
    const std::vector<size_t> open = trial.open();
    if (open.empty()) break;
    KV_ASSIGN(Outcome outcome, runner.run(requests[done], open));
    trial.add(std::move(outcome));
    // Answers from the log say nothing of the time that is left.
    if (runner.worked()) KV_TRY(progress("certify", done + 1, total));
  }
  return progress("certify", total, total);
}

}  // namespace kvkeep
