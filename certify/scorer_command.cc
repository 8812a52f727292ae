#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/stopwatch.h"
#include "certify/scorer.h"
#include "runtime/json_value.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

// Files rather than pipes, so that neither side can block the other.
using MemoryFile = std::unique_ptr<FILE, int (*)(FILE*)>;

Result<MemoryFile> memory_file(std::string_view bytes) {
  MemoryFile file(fdopen(memfd_create("scorer", MFD_CLOEXEC), "w+"), std::fclose);
  if (!file || pwrite(fileno(file.get()), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    return fail(ErrorCode::kIo, "cannot be given its input: {}", std::strerror(errno));
  }
  return file;
}

// The start of what the command printed.
Result<std::string> run_shell(const std::string& command, int timeout_seconds,
                              std::string_view input) {
  KV_ASSIGN(const MemoryFile in, memory_file(input));
  KV_ASSIGN(const MemoryFile out, memory_file(""));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(in.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(out.get()), STDOUT_FILENO);
  // timeout(1) kills all that the command started, even if this process has died meanwhile.
  const std::string limit = std::to_string(timeout_seconds);
  const char* const arguments[] = {"timeout", "-sKILL",        limit.c_str(), "/bin/sh",
                                   "-c",      command.c_str(), nullptr};
  const Stopwatch stopwatch;
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, "timeout", &actions, nullptr, const_cast<char**>(arguments), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(ErrorCode::kIo, "cannot start: {}", std::strerror(error));

  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (status != 0 && stopwatch.seconds() >= timeout_seconds) {
    return fail(ErrorCode::kIo, "took over {} s (see --scorer-timeout)", timeout_seconds);
  }
  if (!WIFEXITED(status)) return fail(ErrorCode::kIo, "died of signal {}", WTERMSIG(status));
  if (status != 0) return fail(ErrorCode::kIo, "ended with status {}", WEXITSTATUS(status));
  std::string printed(4096, '\0');
  printed.resize(std::max<ssize_t>(0, pread(fileno(out.get()), printed.data(), printed.size(), 0)));
  return replace_invalid_utf8(printed);
}

Result<double> run_scorer(const std::string& command, int timeout_seconds, const Question& question,
                          const std::string& answer, const std::string& full_answer) {
  std::vector<std::string> references;
  std::ranges::transform(question.references, std::back_inserter(references), json_quoted);
  const std::string input = fmt::format(
      "{{\"id\": {}, \"question\": {}, \"answer\": {}, \"full_answer\": {}, \"references\": "
      "[{}]}}\n",
      json_quoted(question.id), json_quoted(question.text), json_quoted(answer),
      json_quoted(full_answer), fmt::join(references, ", "));
  const Result<std::string> printed = run_shell(command, timeout_seconds, input);
  if (!printed.ok()) {
    return fail(ErrorCode::kIo, "the scorer command {}, for the question on line {}",
                printed.error().message, question.line);
  }
  Result<double> score = parse_score(*printed);
  if (score.ok()) return score;
  return fail(ErrorCode::kInvalid, "the scorer command's output for the question on line {} {}",
              question.line, score.error().message);
}

}  // namespace

Scorer command_scorer(const std::string& command, int timeout_seconds) {
  return {"command", "command " + command, false,
          std::bind_front(run_scorer, command, timeout_seconds)};
}

}  // namespace kvkeep
