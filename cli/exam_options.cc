#include "cli/exam_options.h"

#include "cli/shared_options.h"

namespace kvkeep::cli {

void declare_exam(Options& options, ExamRequest* request, bool required) {
  options.text("--model", "MODEL", "A folder or a Hugging Face name", &request->model).required =
      required;
  options.path("--data", "FILE", "Documents and questions, as JSON or CSV", &request->data)
      .required = required;
  Option& policies = options.custom("--policy", "POLICY...", "Such as full or quant:k4v2",
                                    [request](const std::string& typed) -> Status {
                                      KV_TRY(Policy::parse(typed));
                                      request->policies.push_back(typed);
                                      return {};
                                    });
  policies.repeats = true;
  policies.required = required;
  if (!required) policies.default_text = "a grid of every kind";
  options
      .custom("--scorer", "NAME", std::string(kScorerNames),
              [request](const std::string& typed) -> Status {
                KV_TRY(named_scorer(typed));
                request->scorer = typed;
                return {};
              })
      .default_text = "by the layout";
  options
      .text("--scorer-command", "COMMAND", "Reads an answer as JSON, and prints its score",
            &request->scorer_command)
      .excludes = "--scorer";
  options.number("--scorer-timeout", "The seconds that this command has for an answer",
                 &request->scorer_seconds, 1, 86400);
  options.number("--max-tokens", "The most tokens in an answer", &request->max_tokens, 1,
                 kMaxPosition);
  options.number("--limit", "Only the first N documents", &request->limit, 1, kMaxPosition);
  declare_device(options, &request->device);
}

}  // namespace kvkeep::cli
