#include "service/openai/endpoint.h"

#include <memory>

#include "app/question.h"
#include "app/serving/serving.h"
#include "runtime/json_value.h"
#include "service/log.h"
#include "service/openai/reply.h"

namespace kvkeep::openai {
namespace {

HttpReply json_reply(std::string body, int status = 200) {
  return {status, "application/json", std::move(body)};
}

std::string quoted_or_null(std::string_view text) {
  return text.empty() ? "null" : json_quoted(text);
}

HttpReply refusal(const Error& error) {
  const std::string_view message = error.message;
  switch (error.code) {
    case ErrorCode::kInvalid:
    case ErrorCode::kUnsupported: {
      if (message.starts_with(kTooLong))
        return error_reply(400, message, "context_length_exceeded");
      if (!message.starts_with('"')) return error_reply(400, message);
      return error_reply(400, message,
                         error.code == ErrorCode::kUnsupported ? "unsupported_parameter" : "",
                         message.substr(1, message.find('"', 1) - 1));
    }
    case ErrorCode::kNotFound:
      return error_reply(404, message, "model_not_found", "model");
    case ErrorCode::kExhausted:
    case ErrorCode::kCancelled:
      return error_reply(503, message);
    case ErrorCode::kDamaged:
    case ErrorCode::kIo:
      break;
  }
  log_warning(message);
  return error_reply(500, message);
}

std::string describe(const Offer& offer) {
  const std::string known =
      fmt::format(R"("id":{},"object":"model","created":{},"owned_by":"kvkeep")",
                  json_quoted(offer.name), offer.context ? offer.context->created : 0);
  if (!offer.context) return "{" + known + "}";
  const ContextSummary& context = *offer.context;
  return fmt::format(
      R"({{{},"kvkeep":{{"model":{},"policy":{},"tokens":{},"chunks":{},"bytes":{}}}}})", known,
      json_quoted(parse_model_reference(context.model).model), json_quoted(context.policy),
      context.tokens, context.chunks, context.bytes);
}

// `text` is the first piece.
Status write_events(const ReplyWriter& writer, Ticket& ticket, std::string text,
                    const Ticket::HasGone& has_gone, const HttpReply::Write& write) {
  for (std::string events = writer.opening();; events.clear()) {
    if (text.empty()) {
      KV_ASSIGN(const ServedAnswer answer, ticket.answer(has_gone));
      write(events + writer.closing(answer));
      return {};
    }
    if (!write(events + writer.piece(text))) return {};
    KV_ASSIGN(text, ticket.next_text(has_gone));
  }
}

}  // namespace

HttpReply error_reply(int status, std::string_view message, std::string_view code,
                      std::string_view parameter) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  return json_reply(
      fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                  json_quoted(message), type, quoted_or_null(parameter), quoted_or_null(code)),
      status);
}

HttpReply list_models(const Serving& serving) {
  const Result<std::vector<Offer>> offers = serving.offers();
  if (!offers.ok()) return refusal(offers.error());
  std::string list;
  for (const Offer& offer : *offers) list += (list.empty() ? "" : ",") + describe(offer);
  return json_reply(fmt::format(R"({{"object":"list","data":[{}]}})", list));
}

HttpReply show_model(const Serving& serving, std::string_view name) {
  const Result<std::vector<Offer>> offers = serving.offers();
  if (!offers.ok()) return refusal(offers.error());
  for (const Offer& offer : *offers) {
    if (offer.name == name) return json_reply(describe(offer));
  }
  return refusal(fail(ErrorCode::kNotFound, "there is no model named {}", json_quoted(name)));
}

HttpReply complete(Serving& serving, Route route, std::string_view body,
                   const std::function<bool()>& has_gone) {
  Result<Request> request = parse_request(route, body);
  if (!request.ok()) return refusal(request.error());
  const ReplyWriter writer(route, *request);
  Result<Ticket> ticket = serving.scheduler().submit(std::move(request->inquiry));
  if (!ticket.ok()) {
    const Error& error = ticket.error();
    return error.code == ErrorCode::kExhausted ? error_reply(429, error.message, "queue_full")
                                               : refusal(error);
  }
  if (!request->stream) {
    const Result<ServedAnswer> answer = ticket->answer(has_gone);
    return answer.ok() ? json_reply(writer.whole(*answer)) : refusal(answer.error());
  }
  const Result<std::string> first = ticket->next_text(has_gone);
  if (!first.ok()) return refusal(first.error());
  const auto shared = std::make_shared<Ticket>(*std::move(ticket));
  return {.content_type = "text/event-stream", .stream = [=](const HttpReply::Write& write) {
            const Status status = write_events(writer, *shared, *first, has_gone, write);
            if (!status.ok()) write(event(refusal(status.error()).body));
          }};
}

}  // namespace kvkeep::openai
