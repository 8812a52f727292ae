// How an answer gets from the scheduler's thread to the caller's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "app/serving/inquiry.h"

namespace kvkeep {

// The scheduler's end. Thread-safe.
class Mailbox {
 public:
  bool abandoned() const { return abandoned_; }
  void add_text(std::string_view text);
  void end(Result<ServedAnswer> answer);

 private:
  friend class Ticket;

  std::atomic<bool> abandoned_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string text_;
  bool wants_text_ = false;
  std::optional<Result<ServedAnswer>> answer_;
};

// The caller's end, for one thread. Dropping it cancels the request.
class Ticket {
 public:
  // Asked often during a wait, which then fails with kCancelled.
  using HasGone = std::function<bool()>;

  explicit Ticket(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}
  Ticket(Ticket&&) = default;
  ~Ticket();

  // Waits for more of the text, in whole characters. Empty once all of it has been given.
  Result<std::string> next_text(const HasGone& has_gone);

  // Waits for the end. The answer has the whole text, whatever next_text() gave.
  Result<ServedAnswer> answer(const HasGone& has_gone);

 private:
  Result<std::unique_lock<std::mutex>> wait(bool for_text, const HasGone& has_gone);

  std::shared_ptr<Mailbox> mailbox_;
};

}  // namespace kvkeep
