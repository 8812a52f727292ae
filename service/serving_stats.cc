#include "service/serving_stats.h"

#include "app/serving/serving.h"

namespace kvkeep {

std::string with_serving_stats(Serving& serving,
                               const std::function<std::string(std::vector<StatField>)>& use) {
  using enum StatField::Kind;
  SchedulerStats work = serving.scheduler().stats();
  WatchStats watch = serving.watch().stats();
  std::vector<StatField> fields = {
      {"requests_running", kGauge, "Requests in the batch", &work.running},
      {"requests_waiting", kGauge, "Requests in the queue", &work.waiting},
      {"requests_refused", kCounter, "Requests that found the queue full", &work.refused},
      {"requests_cancelled", kCounter, "Requests whose client had gone", &work.cancelled},
      {"passes", kCounter, "Forward passes of the batch", &work.passes},
      {"answer_tokens", kCounter, "Tokens of finished answers", &work.answer_tokens},
      {"loaded_models", kGauge, "Models in memory", &work.loaded_models},
      {"loaded_bytes", kGauge, "Contexts and conversations in memory", &work.loaded_bytes},
      {"context_loads", kCounter, "Contexts and chunks read or rebuilt", &work.context_loads},
      {"certified_answers", kCounter, "Answers under a certificate", &watch.certified_answers},
      {"fallback_answers", kCounter, "Answers beyond their certificate", &watch.fallback_answers}};
  if (!serving.settings().enforcement.certificate) return use(fields);

  uint64_t monitored = serving.watch().monitors();
  uint64_t revoked = watch.monitor.revoked;
  uint64_t samples = watch.monitor.samples;
  uint64_t events = watch.monitor.events;
  uint64_t seconds = watch.comparison_seconds;
  fields.insert(
      fields.end(),
      {{"certificate_monitored", kGauge, "1 if answers are sampled", &monitored},
       {"certificate_revoked", kGauge, "1 once the monitor has revoked it", &revoked},
       {"certificate_samples", kCounter, "Answers compared with the full cache's", &samples},
       {"certificate_events", kCounter, "Those of them that disagreed", &events},
       {"certificate_comparison_seconds", kCounter, "The time that took", &seconds}});
  return use(fields);
}

}  // namespace kvkeep
