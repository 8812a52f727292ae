// Continuous batching. One thread uses every model: between two passes it drops the requests that
// have ended or been abandoned, and lets waiting ones in, in the order in which they came.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "app/serving/loader.h"
#include "app/serving/ticket.h"
#include "app/serving/watch.h"

namespace kvkeep {

struct SchedulerStats {
  uint64_t running = 0;  // With one that is being prepared.
  uint64_t waiting = 0;
  uint64_t refused = 0;
  uint64_t cancelled = 0;
  uint64_t passes = 0;
  uint64_t answer_tokens = 0;
  uint64_t loaded_models = 0;
  uint64_t loaded_bytes = 0;
  uint64_t context_loads = 0;
};

// Thread-safe.
class Scheduler {
 public:
  // All three outlive it, and are used on its thread.
  Scheduler(const ServingSettings& settings, Loader& loader, Watch& watch);
  ~Scheduler();

  // Fails with kExhausted if the queue is full, and with kCancelled after stop(). Any other failure
  // comes through the ticket.
  Result<Ticket> submit(Inquiry inquiry);

  // Gives the requests two seconds, fails the rest with kCancelled, and ends the thread.
  void stop();

  SchedulerStats stats() const;

 private:
  struct Waiting {
    Inquiry inquiry;
    std::shared_ptr<Mailbox> mailbox;
  };
  struct Job;

  void run();
  bool wait_for_work();
  std::optional<Waiting> take_next();
  void admit();
  Result<std::unique_ptr<Job>> prepare(const Waiting& next);
  void advance();
  void retire(Job& job);
  void deliver(Mailbox& mailbox, Result<ServedAnswer> answer);
  void note_loader();
  Progress taking_turns(const Mailbox* waiter);

  const ServingSettings& settings_;
  Loader& loader_;
  Watch& watch_;
  const uint64_t own_bytes_limit_;

  // The thread's own.
  std::vector<std::unique_ptr<Job>> jobs_;  // By model, and then by context.
  std::shared_ptr<Mailbox> blocked_;        // Has no room until a job ends.
  std::optional<WatchedQuestion> sample_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Waiting> waiting_;
  SchedulerStats stats_;
  bool closed_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace kvkeep
