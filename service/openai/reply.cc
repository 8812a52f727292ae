#include "service/openai/reply.h"

#include <ctime>

#include "runtime/json_value.h"

namespace kvkeep::openai {
namespace {

std::string_view finish_reason(const ServedAnswer& answer) {
  return answer.cut_short() ? R"("length")" : R"("stop")";
}

std::string usage(const ServedAnswer& answer) {
  const size_t written = answer.completion.ids.size();
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     answer.prompt_tokens, written, answer.prompt_tokens + written,
                     answer.cached_tokens);
}

// What the answer came from, so that nothing lossy happens unseen.
std::string provenance(const ServedAnswer& answer) {
  std::string files;
  for (const std::string& file : answer.files) {
    files += (files.empty() ? "" : ",") + json_quoted(file);
  }
  return fmt::format(
      R"(,"kvkeep":{{"policy":{},"certificate":{},"fallback_reason":{},"files":[{}]}})",
      json_quoted(answer.ruling.policy), json_quoted(answer.ruling.certificate),
      json_quoted(answer.ruling.reason), files);
}

}  // namespace

std::string event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

ReplyWriter::ReplyWriter(Route route, const Request& request)
    : is_chat_(route == Route::kChat), stream_usage_(request.stream_usage) {
  const char* chat_kind = request.stream ? "chat.completion.chunk" : "chat.completion";
  head_ = fmt::format(R"("id":"{}-{:016x}","object":"{}","created":{},"model":{})",
                      is_chat_ ? "chatcmpl" : "cmpl", random_seed(),
                      is_chat_ ? chat_kind : "text_completion", std::time(nullptr),
                      json_quoted(request.inquiry.model));
}

std::string ReplyWriter::object(std::string_view choice, std::string_view finish_reason,
                                std::string_view rest) const {
  return fmt::format(R"({{{},"choices":[{{"index":0,{},"logprobs":null,"finish_reason":{}}}]{}}})",
                     head_, choice, finish_reason, rest);
}

std::string ReplyWriter::text_choice(std::string_view text) const {
  return is_chat_ ? fmt::format(R"("delta":{{"content":{}}})", json_quoted(text))
                  : R"("text":)" + json_quoted(text);
}

std::string ReplyWriter::whole(const ServedAnswer& answer) const {
  const std::string& text = answer.completion.text;
  return object(
      is_chat_ ? fmt::format(R"("message":{{"role":"assistant","content":{}}})", json_quoted(text))
               : text_choice(text),
      finish_reason(answer), usage(answer) + provenance(answer));
}

std::string ReplyWriter::opening() const {
  return is_chat_ ? event(object(R"("delta":{"role":"assistant","content":""})", "null", "")) : "";
}

std::string ReplyWriter::piece(std::string_view text) const {
  return event(object(text_choice(text), "null", ""));
}

std::string ReplyWriter::closing(const ServedAnswer& answer) const {
  std::string events = event(object(is_chat_ ? R"("delta":{})" : text_choice(""),
                                    finish_reason(answer), provenance(answer)));
  if (stream_usage_) events += event(fmt::format(R"({{{},"choices":[]{}}})", head_, usage(answer)));
  return events + event("[DONE]");
}

}  // namespace kvkeep::openai
