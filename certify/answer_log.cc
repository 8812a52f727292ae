#include "certify/answer_log.h"

#include <fcntl.h>

#include <cstring>
#include <fstream>

#include "runtime/json_value.h"

namespace kvkeep {
namespace {

constexpr int kLogVersion = 1;

Error cannot_write(const std::filesystem::path& path) {
  return fail(ErrorCode::kIo, "cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace

Result<AnswerLog> AnswerLog::open(const std::filesystem::path& path) {
  AnswerLog log;
  log.path_ = path;
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (descriptor >= 0) log.file_.reset(fdopen(descriptor, "a"));
  if (!log.file_) return cannot_write(path);

  std::ifstream earlier(path);
  for (std::string line; std::getline(earlier, line);) {
    if (earlier.eof()) std::fputc('\n', log.file_.get());  // The last write was cut short.
    const Result<JsonValue> parsed = JsonValue::parse(line, ErrorCode::kDamaged);
    if (!parsed.ok()) continue;
    const JsonValue& entry = *parsed;
    entry["version"].integer(kLogVersion, kLogVersion);
    std::string key = entry["key"].text();
    Attempt attempt{.size = entry["bytes"].number(0, 1e18),
                    .answer = entry["answer"].text(),
                    .failed = entry["failed"].flag_or(false)};
    if (entry.status().ok()) log.attempts_.emplace(std::move(key), std::move(attempt));
  }
  return log;
}

const Attempt* AnswerLog::find(const Digest& key) const {
  const auto found = attempts_.find(to_hex(key));
  return found == attempts_.end() ? nullptr : &found->second;
}

Status AnswerLog::add(const Digest& key, const Attempt& attempt) {
  attempts_.emplace(to_hex(key), attempt);
  const std::string line = fmt::format(
      R"({{"version": {}, "key": "{}", "bytes": {}, "failed": {}, "answer": {}}}{})", kLogVersion,
      to_hex(key), attempt.size, attempt.failed, json_quoted(attempt.answer), '\n');
  if (std::fputs(line.c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    return cannot_write(path_);
  }
  return {};
}

}  // namespace kvkeep
