#include "app/serving/watch.h"

#include <algorithm>
#include <utility>

#include "app/exam.h"
#include "app/monitor_file.h"

namespace kvkeep {
namespace {

constexpr double kComparingShare = 0.1;
constexpr double kMostAllowanceSeconds = 60;

}  // namespace

Watch::Watch(Store& store, const ServingSettings& settings)
    : store_(store), settings_(settings), allowance_seconds_(kMostAllowanceSeconds) {}

Watch::~Watch() {
  if (unsaved_) save();
}

Status Watch::start() {
  const Enforcement& given = settings_.enforcement;
  if (!given.certificate) return {};
  KV_ASSIGN(stats_.monitor, read_monitor(given.store_folder, given.certificate->id));
  if (stats_.monitor.revoked) {
    settings_.warn("the certificate was revoked, so the full cache answers");
  }
  if (!monitors()) {
    settings_.warn("the certificate is not monitored, which needs the scorer agreement");
  }
  return {};
}

bool Watch::monitors() const {
  const std::optional<Certificate>& certificate = settings_.enforcement.certificate;
  return certificate && certificate->scope.scorer == kAgreement;
}

Enforcement Watch::enforcement() const {
  Enforcement enforcement = settings_.enforcement;
  if (enforcement.certificate) enforcement.monitor = stats().monitor;
  return enforcement;
}

bool Watch::observe(const Ruling& ruling) {
  if (unsaved_) save();
  const std::lock_guard counting(stats_mutex_);
  stats_.certified_answers += !ruling.certificate.empty();
  stats_.fallback_answers += !ruling.reason.empty();
  if (!monitors() || ruling.certificate.empty() || sampling_) return false;

  const double earned = kComparingShare * std::exchange(since_allowance_, {}).seconds();
  allowance_seconds_ = std::min(allowance_seconds_ + earned, kMostAllowanceSeconds);
  sampling_ =
      allowance_seconds_ > 0 && std::bernoulli_distribution(settings_.sample_share)(random_);
  return sampling_;
}

Result<bool> Watch::disagrees(const WatchedQuestion& question, const Progress& progress) const {
  const Certificate& certificate = settings_.enforcement.certificate.value();
  const Chat& chat = question.model->chat;
  const Subject subject = make_subject(question.model->engine, chat,
                                       certificate.scope.answer_tokens, settings_.device.threads);
  KV_ASSIGN(const std::vector<int32_t> ids, subject.format.encode_question(question.text));
  const auto answer = [&](const KvCache& cache) -> Result<std::string> {
    KV_ASSIGN(const auto probes, answer_greedily(*subject.forward, cache, {&ids, 1},
                                                 subject.max_tokens, subject.stop_ids, progress));
    return subject.text_of(probes.front());
  };
  KV_ASSIGN(const ContextPrompt prompt, stored_prompt(store_, question.context, chat));
  KV_ASSIGN(const Record record, store_.find_record(question.context));
  if (record.commit_id != question.commit_id) {
    return fail(ErrorCode::kCancelled, "'{}' was replaced before the comparison", record.name);
  }
  KV_ASSIGN(const Prefilled prefilled, Prefilled::read(subject, prompt, progress));
  KV_ASSIGN(const std::string full_answer, answer(prefilled.full()));
  const Result<std::string> served = answer(question.served->footing.cache);
  if (!served.ok() && is_the_machines_fault(served.error())) return served.error();
  return !served.ok() || certificate.contract.degraded(1, token_f1(*served, full_answer));
}

void Watch::save() {
  const Enforcement& given = settings_.enforcement;
  const Status written =
      write_monitor(given.store_folder, given.certificate.value().id, stats().monitor);
  if (!written.ok() && !unsaved_) {
    settings_.warn(written.error().within("recording the certificate's samples").message);
  }
  unsaved_ = !written.ok();
}

void Watch::compare(const WatchedQuestion& question, const Progress& progress) {
  sampling_ = false;
  const Stopwatch comparing;
  const Result<bool> event = disagrees(question, progress);
  allowance_seconds_ -= comparing.seconds();

  Monitor monitor = stats().monitor;
  if (event.ok()) monitor.observe(settings_.enforcement.certificate.value().contract, *event);
  {
    const std::lock_guard counting(stats_mutex_);
    stats_.monitor = monitor;
    stats_.comparison_seconds += comparing.seconds();
  }
  if (!event.ok()) {
    return settings_.warn(event.error().within("comparing with the full cache").message);
  }
  save();
  if (monitor.revoked) {
    settings_.warn(fmt::format("the certificate is revoked: {} of {} sampled answers disagreed",
                               monitor.events, monitor.samples));
  }
}

WatchStats Watch::stats() const {
  const std::lock_guard counting(stats_mutex_);
  return stats_;
}

}  // namespace kvkeep
