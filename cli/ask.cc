#include "app/ask.h"

#include <unistd.h>

#include <iostream>

#include "cli/command.h"
#include "cli/open_store.h"
#include "cli/reports.h"
#include "cli/shared_options.h"
#include "runtime/text/unicode.h"

namespace kvkeep::cli {
namespace {

constexpr size_t kMaxFilesNoted = 12;

void note_answer(Console& console, const OpenContext& context, const Answer& answer) {
  note_stop(console, answer.completion.reason);
  if (answer.chunks == 0) return;
  std::string files;
  for (size_t i = 0; i < std::min(answer.files.size(), kMaxFilesNoted); ++i) {
    files += (i > 0 ? ", " : "") + answer.files[i];
  }
  if (answer.files.size() > kMaxFilesNoted) {
    files += fmt::format(" and {} more", answer.files.size() - kMaxFilesNoted);
  }
  console.note(fmt::format("(from {} of {}: {})", answer.chunks,
                           format_count(context.summary().chunks, "chunk"), files));
}

// Gives "same", "changed" or "missing", or "unknown" if the context has gone meanwhile.
const char* note_sources(Console& console, const OpenContext& context) {
  const Result<SourceState> state = context.check_sources();
  if (!state.ok()) return "unknown";
  if (*state == SourceState::kSame) return "same";
  if (*state == SourceState::kMissing) {
    console.note("(the sources are no longer where they were, so they may have changed)");
    return "missing";
  }
  console.note(
      "(the sources have changed since; run compress again to bring the context up to date)");
  return "changed";
}

Json to_json(const OpenContext& context, const Answer& answer, const char* sources) {
  const Completion& completion = answer.completion;
  return Json::object({{"text", completion.text},
                       {"policy", context.ruling().policy},
                       {"fallback_reason", context.ruling().reason},
                       {"cached_tokens", answer.cached_tokens},
                       {"question_tokens", answer.question_tokens},
                       {"answer_tokens", completion.ids.size()},
                       {"first_token_seconds", completion.first_token_seconds},
                       {"stop_reason", stop_name(completion.reason)},
                       {"chunks", answer.chunks},
                       {"files", Json::list(answer.files)},
                       {"sources", sources}});
}

class Ask : public Command {
 public:
  void declare(Options& options) override {
    options.text("NAME", "", "The context", &request_.name);
    options.text("QUESTION", "", "In quotes; without one, a chat opens", &question_).required =
        false;
    options.text("--model", "MODEL", "Where the context's model is, if it has moved",
                 &request_.model);
    options.path("--certificate", "FILE", "Answer under the policy that it selects", &certificate_);
    options
        .number("--max-chunks", "Beyond the window, attend to at most N chunks",
                &request_.max_chunks, 1, kMaxPosition)
        .default_text = "all that fit";
    declare_completion(options, &settings_);
    declare_device(options, &request_.device);
    declare_store(options, &store_);
  }

  Status check_usage() const override {
    if (question_.empty() || !is_blank(question_)) return {};
    return fail(ErrorCode::kInvalid, "the question is blank");
  }

  Status run(Console& console) override {
    KV_ASSIGN(const auto store, open_shared_store(store_, StoreUse::kRead));
    KV_ASSIGN(request_.enforcement, make_enforcement(certificate_, store_));
    request_.enforcement.decoding = {settings_.max_tokens, settings_.sampling.temperature};
    KV_ASSIGN(OpenContext context, OpenContext::open(*store, request_, console.progress()));
    note_fallback(console, context.ruling().reason);
    settings_.on_text = stream_to(console);
    if (question_.empty()) return chat(console, context);
    KV_ASSIGN(const Answer answer, context.ask(question_, settings_));
    note_answer(console, context, answer);
    // After the answer, which so never waits for the files.
    console.print_json(to_json(context, answer, note_sources(console, context)));
    return {};
  }

 private:
  // A question on each line of standard input.
  Status chat(Console& console, OpenContext& context) {
    const char* sources = note_sources(console, context);
    const bool prompts = isatty(STDIN_FILENO) != 0;
    if (prompts) console.note("(Ctrl-D ends the chat)");
    const auto read = [prompts](std::string& line) {
      if (prompts) std::cerr << "> ";
      return static_cast<bool>(std::getline(std::cin, line));
    };
    std::vector<Exchange> history;
    std::vector<Json> answers;
    for (std::string line; read(line);) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      const std::string question(without_byte_order_mark(line));
      if (is_blank(question)) continue;
      settings_.since = {};
      if (!history.empty() && !context.ruling().certificate.empty()) {
        KV_TRY(context.allow_follow_ups(console.progress()));
        note_fallback(console, context.ruling().reason);
      }
      const Result<Answer> answer = context.ask(question, settings_, history);
      if (!answer.ok()) {
        if (!prompts || answer.error().code != ErrorCode::kInvalid) return answer.error();
        console.note(answer.error().message);
        continue;
      }
      console.print("\n");
      note_answer(console, context, *answer);
      history.push_back({question, answer->completion.text});
      answers.push_back(to_json(context, *answer, sources));
    }
    if (prompts) console.note("");
    console.print_json(Json::list(answers));
    return {};
  }

  ContextRequest request_;
  std::string question_;
  CompletionSettings settings_{.max_tokens = 0};
  std::filesystem::path certificate_;
  std::filesystem::path store_;
};

}  // namespace

std::unique_ptr<Command> make_ask() { return std::make_unique<Ask>(); }

}  // namespace kvkeep::cli
