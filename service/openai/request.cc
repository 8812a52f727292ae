#include "service/openai/request.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "runtime/json_value.h"

namespace kvkeep::openai {
namespace {

constexpr std::string_view kRead[] = {
    "model",       "stream", "stream_options", "max_tokens", "max_completion_tokens",
    "temperature", "top_p",  "top_k",          "seed",       "stop"};

// These say nothing of the answer.
constexpr std::string_view kIgnored[] = {"user",
                                         "safety_identifier",
                                         "metadata",
                                         "store",
                                         "service_tier",
                                         "prediction",
                                         "prompt_cache_key",
                                         "prompt_cache_retention",
                                         "parallel_tool_calls"};

// Many clients always send these. They are taken with the values that ask for nothing, which are
// written here as plain_spelling() gives them.
constexpr std::pair<std::string_view, std::string_view> kNeutral[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"frequency_penalty", "0"},
    {"presence_penalty", "0"},
    {"repetition_penalty", "1"},
    {"min_p", "0"},
    {"logprobs", "false"},
    {"top_logprobs", "0"},
    {"echo", "false"},
    {"tools", "[]"},
    {"functions", "[]"},
    {"logit_bias", "{}"},
    {"logit_bias", "[]"},
    {"tool_choice", R"("none")"},
    {"tool_choice", R"("auto")"},
    {"function_call", R"("none")"},
    {"function_call", R"("auto")"},
    {"suffix", R"("")"},
    {"response_format", R"({"type":"text"})"},
    {"reasoning_effort", R"("none")"},
    {"modalities", R"(["text"])"}};

Error unsupported(std::string_view name, std::string_view how) {
  return fail(ErrorCode::kUnsupported, "{} {}", json_quoted(name.substr(0, 100)), how);
}

// JSON, with a number in its shortest form, no sign on zero, and no null in an object.
std::string plain_spelling(const JsonValue& value) {
  std::string json = value.json();
  if (json.starts_with('{')) {
    std::string members;
    value.for_each_member([&](std::string_view name, const JsonValue& member) {
      if (!member.present()) return;
      members += (members.empty() ? "" : ",") + json_quoted(name) + ":" + member.json();
    });
    return "{" + members + "}";
  }
  double number = 0;
  if (std::from_chars(json.data(), json.data() + json.size(), number).ec != std::errc())
    return json;
  return number == 0 ? "0" : fmt::format("{}", number);
}

Status check_parameter(std::string_view name, const JsonValue& value) {
  if (!value.present() ||
      std::ranges::count(kRead, name) + std::ranges::count(kIgnored, name) > 0) {
    return {};
  }
  const std::string given = plain_spelling(value);
  if (std::ranges::count(kNeutral, std::pair(name, std::string_view(given))) > 0) return {};
  for (const auto& [known, neutral] : kNeutral) {
    if (known == name) return unsupported(name, fmt::format("is supported only as {}", neutral));
  }
  return unsupported(name, "is not supported on this route");
}

Result<Message> read_message(const JsonValue& message, size_t index) {
  const auto name = [&](const char* field) { return fmt::format("messages[{}].{}", index, field); };
  const Result<Role> role = parse_role(message["role"].text());
  KV_TRY(message.status());
  if (!role.ok()) return role.error().within(json_quoted(name("role")));
  for (const char* field : {"tool_calls", "function_call", "audio"}) {
    if (message[field].present() && message[field].json() != "[]") {
      return unsupported(name(field), "is not supported");
    }
  }
  const JsonValue content = message["content"];
  if (!content.is_list()) return Message{*role, content.text()};
  Message joined{*role};
  content.for_each_item([&](const JsonValue& part) {
    if (part["type"].text() != "text")
      part.report(unsupported(name("content"), "can hold only text"));
    joined.content += (joined.content.empty() ? "" : "\n") + part["text"].text();
  });
  return joined;
}

// A string, or a list of them.
std::vector<std::string> read_texts(const JsonValue& value) {
  if (!value.is_list()) return {value.text()};
  std::vector<std::string> texts;
  value.for_each_item([&](const JsonValue& item) { texts.push_back(item.text()); });
  return texts;
}

Result<std::vector<Message>> read_turns(Route route, const JsonValue& input) {
  if (route == Route::kCompletion) {
    const std::vector<std::string> prompts = read_texts(input);
    if (prompts.size() != 1) return unsupported("prompt", "must be one string");
    return std::vector{Message{Role::kUser, prompts[0]}};
  }
  std::vector<Message> turns;
  input.for_each_item([&](const JsonValue& message) {
    Result<Message> turn = read_message(message, turns.size());
    turn.ok() ? turns.push_back(*std::move(turn)) : input.report(turn.error());
  });
  KV_TRY(input.status());
  if (turns.empty()) return fail(ErrorCode::kInvalid, "\"messages\" is missing or empty");
  return turns;
}

Sampling read_sampling(const JsonValue& body) {
  using Limits = std::numeric_limits<int64_t>;
  Sampling sampling;
  // vLLM's clients send -1 for no limit.
  sampling.top_k = std::max<int64_t>(body["top_k"].integer_or(0, -1, kMaxPosition), 0);
  sampling.top_p = body["top_p"].number_or(1, 0, 1);
  const bool wants_samples = sampling.top_k > 0 || sampling.top_p < 1;
  sampling.temperature = body["temperature"].number_or(wants_samples ? 1 : 0, 0, 2);
  sampling.seed =
      body["seed"].present() ? body["seed"].integer(Limits::min(), Limits::max()) : random_seed();
  return sampling;
}

}  // namespace

Result<Request> parse_request(Route route, std::string_view text) {
  const Result<JsonValue> parsed = JsonValue::parse(text, ErrorCode::kInvalid);
  if (!parsed.ok()) return parsed.error().within("the body");
  const JsonValue& body = *parsed;
  const std::string_view input = route == Route::kChat ? "messages" : "prompt";
  body.for_each_member([&](std::string_view name, const JsonValue& value) {
    const Status status = name == input ? Status() : check_parameter(name, value);
    if (!status.ok()) body.report(status.error());
  });

  Request request{{.model = body["model"].text(), .raw = route == Route::kCompletion},
                  body["stream"].flag_or(false),
                  body["stream_options"]["include_usage"].flag_or(false)};
  KV_TRY(body.status());
  KV_ASSIGN(request.inquiry.turns, read_turns(route, body[input]));
  CompletionSettings& settings = request.inquiry.settings;
  settings.max_tokens = body["max_completion_tokens"].integer_or(
      body["max_tokens"].integer_or(0, 1, kMaxPosition), 1, kMaxPosition);
  settings.sampling = read_sampling(body);
  if (body["stop"].present()) settings.stop_texts = read_texts(body["stop"]);
  KV_TRY(body.status());
  return request;
}

}  // namespace kvkeep::openai
