#include "app/serving/ticket.h"

#include <chrono>
#include <utility>

namespace kvkeep {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

}  // namespace

void Mailbox::add_text(std::string_view text) {
  std::unique_lock lock(mutex_);
  text_ += text;
  // A thread that wakes takes a core from the next pass.
  if (!wants_text_) return;
  lock.unlock();
  changed_.notify_one();
}

void Mailbox::end(Result<ServedAnswer> answer) {
  const std::lock_guard lock(mutex_);
  answer_ = std::move(answer);
  changed_.notify_one();
}

Ticket::~Ticket() {
  if (mailbox_) mailbox_->abandoned_ = true;
}

Result<std::unique_lock<std::mutex>> Ticket::wait(bool for_text, const HasGone& has_gone) {
  Mailbox& box = *mailbox_;
  const auto is_ready = [&] { return box.answer_ || (for_text && !box.text_.empty()); };
  while (!has_gone()) {
    std::unique_lock lock(box.mutex_);
    box.wants_text_ = for_text;
    if (box.changed_.wait_for(lock, kPollInterval, is_ready)) return lock;
  }
  return fail(ErrorCode::kCancelled, "the client has gone");
}

Result<std::string> Ticket::next_text(const HasGone& has_gone) {
  KV_ASSIGN(const auto lock, wait(true, has_gone));
  if (mailbox_->text_.empty()) KV_TRY(mailbox_->answer_.value());
  return std::exchange(mailbox_->text_, {});
}

Result<ServedAnswer> Ticket::answer(const HasGone& has_gone) {
  KV_ASSIGN(const auto lock, wait(false, has_gone));
  return mailbox_->answer_.value();
}

}  // namespace kvkeep
