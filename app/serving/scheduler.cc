#include "app/serving/scheduler.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "app/question.h"
#include "base/machine.h"
#include "compress/quant/calibrate.h"

namespace kvkeep {
namespace {

// Most answers are far shorter than their limit, so a cache starts with this room and then grows.
constexpr int kFirstAnswerTokens = 64;

Error stopping() { return fail(ErrorCode::kCancelled, "the server is stopping"); }
Error abandoned() { return fail(ErrorCode::kCancelled, "the client has gone"); }

}  // namespace

struct Scheduler::Job {
  Job(const Waiting& request, Prepared prepared)
      : mailbox(request.mailbox),
        ready(std::move(prepared)),
        cached_tokens(ready.footing.cache.position()) {}

  Status start(CompletionSettings settings) {
    KvCache& cache = ready.footing.cache;
    const ModelConfig& config = ready.footing.model->config;
    const auto unread = std::span(ready.ids).subspan(ready.reused_tokens);
    const int tokens = static_cast<int>(unread.size());
    settings.max_tokens = answer_limit(ready.ruling, settings.max_tokens);
    own_bytes = full_cache_bytes(
        config, std::min(tokens + settings.max_tokens, config.window - cached_tokens));
    may_fill_tile = tokens + settings.max_tokens > kTileSlots;
    KV_TRY(cache.reserve(tokens + std::min(settings.max_tokens, kFirstAnswerTokens)));
    settings.on_text = [this](std::string_view text) {
      mailbox->add_text(text);
      return Status();
    };
    const Chat& chat = ready.model->chat;
    const GenerateOptions options{.stop_ids = chat.stop_ids,
                                  .sealer = sealer_for_turns(*ready.footing.model, ready.ruling)};
    transcript.emplace(chat.tokenizer, std::move(settings));
    KV_ASSIGN(generator, Generator::start(config, cache, unread, transcript->attach(options)));
    return {};
  }

  Result<ServedAnswer> answer() {
    Result<Generation> generation = generator->result();
    // The request was sound, so this is no fault of the caller's.
    if (!generation.ok() && generation.error().code == ErrorCode::kInvalid) {
      return Error{ErrorCode::kIo, generation.error().message};
    }
    KV_TRY(generation);
    KV_ASSIGN(Completion completion, transcript->finish(*std::move(generation)));
    const int computed = static_cast<int>(ready.ids.size() - ready.reused_tokens);
    return ServedAnswer{std::move(completion), cached_tokens + computed, cached_tokens,
                        ready.ruling, std::move(ready.files)};
  }

  // All that the cache holds after the context.
  std::vector<int32_t> ids_read() const {
    std::vector<int32_t> ids(ready.ids.begin(), ready.ids.begin() + ready.reused_tokens);
    const auto own = generator->ids().first(ready.footing.cache.position() - cached_tokens);
    ids.insert(ids.end(), own.begin(), own.end());
    return ids;
  }

  std::shared_ptr<Mailbox> mailbox;
  Prepared ready;
  int cached_tokens;
  size_t own_bytes = 0;  // At its longest.
  bool may_fill_tile = false;
  std::optional<Transcript> transcript;
  std::optional<Generator> generator;
  std::optional<WatchedQuestion> sample;
};

Scheduler::Scheduler(const ServingSettings& settings, Loader& loader, Watch& watch)
    : settings_(settings),
      loader_(loader),
      watch_(watch),
      own_bytes_limit_(usable_memory_bytes() / 4) {
  note_loader();
  thread_ = std::thread(&Scheduler::run, this);
}

Scheduler::~Scheduler() { stop(); }

Result<Ticket> Scheduler::submit(Inquiry inquiry) {
  KV_CHECK(!inquiry.raw || inquiry.turns.size() == 1);
  KV_TRY(check_settings(inquiry.settings));
  const std::lock_guard lock(mutex_);
  if (closed_) return stopping();
  stats_.cancelled +=
      std::erase_if(waiting_, [](const Waiting& old) { return old.mailbox->abandoned(); });
  if (std::cmp_greater_equal(stats_.running + waiting_.size(), settings_.batch + settings_.queue)) {
    ++stats_.refused;
    return fail(ErrorCode::kExhausted, "the server is busy with {} requests; try again shortly",
                settings_.batch + settings_.queue);
  }
  waiting_.push_back({std::move(inquiry), std::make_shared<Mailbox>()});
  changed_.notify_all();
  return Ticket(waiting_.back().mailbox);
}

void Scheduler::stop() {
  std::unique_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  changed_.wait_for(lock, std::chrono::seconds(2),
                    [&] { return stats_.running == 0 && waiting_.empty(); });
  stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

SchedulerStats Scheduler::stats() const {
  const std::lock_guard lock(mutex_);
  SchedulerStats stats = stats_;
  stats.waiting = std::ranges::count_if(
      waiting_, [](const Waiting& request) { return !request.mailbox->abandoned(); });
  return stats;
}

void Scheduler::run() {
  while (wait_for_work()) {
    admit();
    advance();
  }
  for (const auto& job : std::exchange(jobs_, {})) deliver(*job->mailbox, stopping());
  const std::lock_guard lock(mutex_);
  for (const Waiting& request : std::exchange(waiting_, {})) request.mailbox->end(stopping());
}

bool Scheduler::wait_for_work() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !jobs_.empty() || !waiting_.empty() || sample_; });
  return !stopping_;
}

std::optional<Scheduler::Waiting> Scheduler::take_next() {
  uint64_t own_bytes = 0;
  for (const auto& job : jobs_) own_bytes += job->own_bytes;
  if (std::ssize(jobs_) >= settings_.batch || own_bytes > own_bytes_limit_) return std::nullopt;

  const std::lock_guard lock(mutex_);
  for (; !waiting_.empty() && waiting_.front().mailbox->abandoned(); waiting_.pop_front()) {
    ++stats_.cancelled;
  }
  if (waiting_.empty() || waiting_.front().mailbox == blocked_) return std::nullopt;
  Waiting next = std::move(waiting_.front());
  waiting_.pop_front();
  ++stats_.running;
  return next;
}

// At most a batch's worth, so that a flood of bad requests can't keep the others from their pass.
void Scheduler::admit() {
  for (int taken = 0; taken < settings_.batch && !stopping_; ++taken) {
    // First, so that a revocation holds from the very next request.
    if (const auto sample = std::exchange(sample_, std::nullopt)) {
      watch_.compare(*sample, taking_turns(nullptr));
    }
    std::optional<Waiting> next = take_next();
    if (!next) return;
    Result<std::unique_ptr<Job>> job = prepare(*next);
    note_loader();
    if (!job.ok()) {
      deliver(*next->mailbox, job.error());
    } else if (*job) {
      jobs_.push_back(*std::move(job));
      std::ranges::stable_sort(jobs_, {}, [](const auto& one) {
        return std::tie(one->ready.model, one->ready.footing.key);
      });
    } else {
      // The jobs that were in its way may all have ended while it was prepared.
      if (!jobs_.empty()) blocked_ = next->mailbox;
      const std::lock_guard lock(mutex_);
      --stats_.running;
      waiting_.push_front(*std::move(next));
    }
  }
}

// Null if there is no room for it yet.
Result<std::unique_ptr<Scheduler::Job>> Scheduler::prepare(const Waiting& next) {
  const Inquiry& inquiry = next.inquiry;
  Enforcement enforcement = watch_.enforcement();
  enforcement.decoding = {inquiry.settings.max_tokens, inquiry.settings.sampling.temperature,
                          inquiry.turns.size() == 1};
  KV_ASSIGN(std::optional<Prepared> ready, loader_.prepare(inquiry, enforcement, !jobs_.empty(),
                                                           taking_turns(next.mailbox.get())));
  if (!ready) return nullptr;
  auto job = std::make_unique<Job>(next, *std::move(ready));
  KV_TRY(job->start(inquiry.settings));
  if (job->may_fill_tile) {
    // It goes on if this client leaves, or impatient ones would have it start again for ever.
    KV_TRY(
        calibrate_for_turns(*job->ready.footing.model, job->ready.ruling, taking_turns(nullptr)));
  }
  if (watch_.observe(job->ready.ruling)) {
    job->sample = {job->ready.model, inquiry.model, job->ready.commit_id,
                   job->ready.footing.holds.front(), inquiry.turns.front().content};
  }
  return job;
}

// One pass of each model that has jobs.
void Scheduler::advance() {
  std::vector<Generator*> generators;
  for (size_t i = 0; i < jobs_.size(); ++i) {
    Job& job = *jobs_[i];
    if (!job.mailbox->abandoned()) generators.push_back(&*job.generator);
    if (i + 1 < jobs_.size() && jobs_[i + 1]->ready.model == job.ready.model) continue;
    if (generators.empty()) continue;
    Generator::step(job.ready.model->passes, std::exchange(generators, {}));
    const std::lock_guard lock(mutex_);
    ++stats_.passes;
  }
  for (std::unique_ptr<Job>& job : jobs_) {
    if (job->generator->ended() || job->mailbox->abandoned()) retire(*std::exchange(job, nullptr));
  }
  std::erase(jobs_, nullptr);
}

void Scheduler::retire(Job& job) {
  blocked_.reset();
  if (job.sample) sample_ = std::move(job.sample);
  const bool ended = job.generator->ended();
  Result<ServedAnswer> answer = ended ? job.answer() : abandoned();
  if (!ended || answer.ok()) {
    const std::vector<int32_t> ids = job.ids_read();
    const Status kept = loader_.shelf().remember(std::move(job.ready.footing), ids,
                                                 job.ready.ids.size(), job.ready.reused_tokens);
    if (!kept.ok()) settings_.warn(kept.error().within("keeping a conversation").message);
    note_loader();
  }
  deliver(*job.mailbox, std::move(answer));
}

// Its place is free before its caller hears, and so before that asks again.
void Scheduler::deliver(Mailbox& mailbox, Result<ServedAnswer> answer) {
  const std::lock_guard lock(mutex_);
  --stats_.running;
  if (answer.ok()) stats_.answer_tokens += answer->completion.ids.size();
  stats_.cancelled += !answer.ok() && answer.error().code == ErrorCode::kCancelled;
  mailbox.end(std::move(answer));
  changed_.notify_all();
}

void Scheduler::note_loader() {
  const std::lock_guard lock(mutex_);
  stats_.loaded_models = loader_.models();
  stats_.loaded_bytes = loader_.shelf().bytes();
  stats_.context_loads = loader_.loads();
}

// For long work on this thread. After each chunk of a prefill or layer of a calibration, the batch
// gets as much time.
Progress Scheduler::taking_turns(const Mailbox* waiter) {
  return [this, waiter, since = Stopwatch()](std::string_view stage, int64_t /*done*/,
                                             int64_t /*total*/) mutable -> Status {
    if (stopping_) return stopping();
    if (waiter != nullptr && waiter->abandoned()) return abandoned();
    if (stage != "prefill" && stage != kCalibrationStage) return {};
    const double until = 2 * since.seconds();
    while (!jobs_.empty() && !stopping_ && since.seconds() < until) advance();
    since = {};
    return {};
  };
}

}  // namespace kvkeep
