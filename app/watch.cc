#include "app/watch.h"

#include <algorithm>
#include <utility>

#include "app/exam.h"
#include "app/monitor_file.h"

namespace kvkeep {
namespace {

constexpr double kComparingShare = 0.1;
constexpr double kMostAllowanceSeconds = 60;

}  // namespace

Result<std::unique_ptr<Watch>> Watch::start(Store& store, WatchSettings settings) {
  std::unique_ptr<Watch> watch(new Watch(store, std::move(settings)));
  watch->allowance_seconds_ = kMostAllowanceSeconds;
  const Enforcement& given = watch->settings_.enforcement;
  if (given.certificate) {
    KV_ASSIGN(watch->stats_.monitor, read_monitor(given.store_folder, given.certificate->id));
  }
  return watch;
}

Watch::~Watch() {
  if (unsaved_) static_cast<void>(save(stats().monitor));
}

bool Watch::monitors() const {
  const std::optional<Certificate>& certificate = settings_.enforcement.certificate;
  return certificate && certificate->scope.scorer == kAgreement;
}

Status Watch::open(const std::string& name, const Decoding& decoding) {
  KV_TRY(find_context(store_, name));
  KV_ASSIGN(const Record record, store_.find_record(name));
  const std::optional<Certificate>& certificate = settings_.enforcement.certificate;
  const bool covered = certificate && find_mismatch(certificate->scope, decoding).empty();
  if (context_ && name == name_ && record.commit_id == commit_id_ && covered == covered_) return {};
  context_.reset();
  sample_.reset();
  ContextRequest request{name, "", settings_.device, settings_.enforcement};
  request.enforcement.monitor = stats().monitor;
  request.enforcement.decoding = decoding;
  KV_ASSIGN(OpenContext opened, OpenContext::open(store_, request, no_progress));
  context_.emplace(std::move(opened));
  name_ = name;
  covered_ = covered;
  commit_id_ = record.commit_id;
  return {};
}

// It is drawn before the answer, and never depends on it.
bool Watch::draws_sample() {
  const double earned = kComparingShare * std::exchange(since_allowance_, {}).seconds();
  allowance_seconds_ = std::min(allowance_seconds_ + earned, kMostAllowanceSeconds);
  return allowance_seconds_ > 0 && std::bernoulli_distribution(settings_.sample_share)(random_);
}

Result<RuledAnswer> Watch::ask(const std::string& name, const std::string& question,
                               const CompletionSettings& settings) {
  const std::lock_guard working(work_mutex_);
  KV_TRY(open(name, {settings.max_tokens, settings.sampling.temperature}));
  const Ruling& ruling = context_->ruling();
  if (monitors() && !ruling.certificate.empty() && !sample_ && draws_sample()) sample_ = question;
  KV_ASSIGN(Answer answer, context_->ask(question, settings));
  const std::lock_guard counting(stats_mutex_);
  stats_.certified_answers += !ruling.certificate.empty();
  stats_.fallback_answers += !ruling.reason.empty();
  return RuledAnswer{std::move(answer), ruling};
}

Result<bool> Watch::disagrees(const std::string& question) const {
  const Certificate& certificate = *settings_.enforcement.certificate;
  const Subject subject = make_subject(context_->engine(), context_->chat(),
                                       certificate.scope.answer_tokens, settings_.device.threads);
  KV_ASSIGN(const std::vector<int32_t> ids, subject.format.encode_question(question));
  const auto answer = [&](const KvCache& cache) -> Result<std::string> {
    KV_ASSIGN(const auto probes, answer_greedily(*subject.forward, cache, {&ids, 1},
                                                 subject.max_tokens, subject.stop_ids));
    return subject.text_of(probes.front());
  };
  KV_ASSIGN(const ContextPrompt prompt, stored_prompt(store_, name_, context_->chat()));
  KV_ASSIGN(const Record record, store_.find_record(name_));
  if (record.commit_id != commit_id_) {
    return fail(ErrorCode::kCancelled, "'{}' was replaced before the comparison", name_);
  }
  KV_ASSIGN(const Prefilled prefilled, Prefilled::read(subject, prompt));
  KV_ASSIGN(const std::string full_answer, answer(prefilled.full()));
  const Result<std::string> served = answer(context_->cache());
  if (!served.ok() && is_the_machines_fault(served.error())) return served.error();
  return !served.ok() || certificate.contract.degraded(1, token_f1(*served, full_answer));
}

Status Watch::save(const Monitor& monitor) {
  const Enforcement& given = settings_.enforcement;
  Status written = write_monitor(given.store_folder, given.certificate->id, monitor);
  unsaved_ = !written.ok();
  return written;
}

Status Watch::compare() {
  const std::lock_guard working(work_mutex_);
  if (!sample_) return unsaved_ ? save(stats().monitor) : Status();
  const Stopwatch comparing;
  const Result<bool> event = disagrees(*std::exchange(sample_, std::nullopt));
  allowance_seconds_ -= comparing.seconds();

  const Certificate& certificate = *settings_.enforcement.certificate;
  Monitor monitor = stats().monitor;
  if (event.ok()) monitor.observe(certificate.contract, *event);
  if (monitor.revoked) context_.reset();
  Status written = event.ok() ? save(monitor) : event.error();
  const std::lock_guard counting(stats_mutex_);
  stats_.monitor = monitor;
  stats_.comparison_seconds += comparing.seconds();
  return written;
}

WatchStats Watch::stats() const {
  const std::lock_guard counting(stats_mutex_);
  return stats_;
}

}  // namespace kvkeep
