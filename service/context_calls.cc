#include "service/context_calls.h"

#include <algorithm>

#include "app/serving/serving.h"
#include "kvkeep/v1/contexts.pb.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

constexpr size_t kMaxSentBytes = size_t{64} << 20;
constexpr size_t kMaxSentFiles = 100'000;
// Those that wait for their turn hold their text and a thread.
constexpr int kMaxCompressions = 4;

Error gone() { return fail(ErrorCode::kCancelled, "the client has gone"); }

void describe(const ContextSummary& context, v1::ContextInfo& info) {
  info.set_name(context.name);
  info.set_model(replace_invalid_utf8(parse_model_reference(context.model).model));
  info.set_policy(replace_invalid_utf8(context.policy));
  info.set_tokens(context.tokens);
  info.set_files(context.files);
  info.set_chunks(context.chunks);
  info.set_bytes(context.bytes);
  info.set_full_bytes(context.full_bytes);
  info.set_kl(context.kl);
  info.set_created(context.created);
}

Result<std::optional<Goal>> read_goal(const v1::CompressRequest& request) {
  if (request.ratio() != 0) {
    if (!request.policy().empty()) {
      return fail(ErrorCode::kInvalid, "give a policy or a ratio, not both");
    }
    if (request.ratio() >= 1 && request.ratio() <= 1000) return Goal{.ratio = request.ratio()};
    return fail(ErrorCode::kInvalid, "the ratio must be from 1 to 1000, not {}", request.ratio());
  }
  if (request.policy().empty()) return std::nullopt;
  if (request.policy() == kAutoPolicy) return Goal();
  KV_ASSIGN(const Policy policy, Policy::parse(request.policy()));
  return Goal{policy.text()};
}

Result<SentContext> receive(const std::function<bool(v1::CompressRequest&)>& read) {
  v1::CompressRequest message;
  if (!read(message)) return fail(ErrorCode::kInvalid, "no message was sent");
  SentContext sent{message.name(), message.model()};
  KV_ASSIGN(sent.goal, read_goal(message));
  size_t bytes = 0;
  do {
    for (const v1::SentFile& file : message.files()) {
      if (!file.label().empty()) sent.files.push_back({file.label()});
      if (sent.files.empty()) return fail(ErrorCode::kInvalid, "the first file has no label");
      bytes += file.label().size() + file.text().size();
      if (bytes > kMaxSentBytes || sent.files.size() > kMaxSentFiles) {
        return fail(ErrorCode::kInvalid, "at most {} bytes in {} files can be sent", kMaxSentBytes,
                    kMaxSentFiles);
      }
      sent.files.back().text += file.text();
    }
    if (message.last()) return sent;
  } while (read(message));
  return fail(ErrorCode::kInvalid, "the stream ended before a message marked last");
}

Result<Inquiry> read_inquiry(const v1::GenerateRequest& request) {
  if (!request.turns().empty() && !request.prompt().empty()) {
    return fail(ErrorCode::kInvalid, "give turns or a prompt, not both");
  }
  Inquiry inquiry{.model = request.model(), .raw = request.turns().empty()};
  if (inquiry.raw) inquiry.turns = {{Role::kUser, request.prompt()}};
  for (const v1::Turn& turn : request.turns()) {
    KV_ASSIGN(const Role role, parse_role(turn.role()));
    inquiry.turns.push_back({role, turn.content()});
  }
  CompletionSettings& settings = inquiry.settings;
  settings.max_tokens = std::min<int64_t>(request.max_tokens(), kMaxPosition);
  settings.sampling = {request.temperature(),
                       static_cast<int>(std::min<int64_t>(request.top_k(), kMaxPosition)),
                       request.has_top_p() ? request.top_p() : 1,
                       request.has_seed() ? request.seed() : random_seed()};
  settings.stop_texts.assign(request.stop().begin(), request.stop().end());
  return inquiry;
}

}  // namespace

Status ContextCalls::compress(const std::function<bool(v1::CompressRequest&)>& read,
                              v1::CompressResponse& response, const HasGone& has_gone) {
  const auto run = [&]() -> Result<CompressReport> {
    if (++compressions_ > kMaxCompressions) {
      return fail(ErrorCode::kExhausted, "{} contexts are being compressed; try again later",
                  kMaxCompressions);
    }
    KV_ASSIGN(SentContext sent, receive(read));
    return serving_.compress(std::move(sent), [&](std::string_view, int64_t, int64_t) {
      return has_gone() ? gone() : Status();
    });
  };
  const Result<CompressReport> report = run();
  --compressions_;
  KV_TRY(report);
  describe(report->context, *response.mutable_context());
  for (const SkippedFile& file : report->skipped) {
    (*response.mutable_skipped())[file.label] = file.reason;
  }
  response.set_fallback_reason(replace_invalid_utf8(report->fallback_reason));
  return {};
}

Status ContextCalls::list(const std::function<bool(const v1::ContextInfo&)>& write) const {
  KV_ASSIGN(const std::vector<Offer> offers, serving_.offers());
  for (const Offer& offer : offers) {
    if (!offer.context) continue;
    v1::ContextInfo info;
    describe(*offer.context, info);
    if (!write(info)) return gone();
  }
  return {};
}

Status ContextCalls::generate(const v1::GenerateRequest& request,
                              const std::function<bool(const v1::GenerateResponse&)>& write,
                              const HasGone& has_gone) const {
  KV_ASSIGN(Inquiry inquiry, read_inquiry(request));
  KV_ASSIGN(Ticket ticket, serving_.scheduler().submit(std::move(inquiry)));
  v1::GenerateResponse response;
  while (true) {
    KV_ASSIGN(*response.mutable_text(), ticket.next_text(has_gone));
    if (response.text().empty()) break;
    if (!write(response)) return gone();
  }
  KV_ASSIGN(const ServedAnswer answer, ticket.answer(has_gone));
  v1::Ending& end = *response.mutable_end();
  end.set_cut_short(answer.cut_short());
  end.set_prompt_tokens(answer.prompt_tokens);
  end.set_cached_tokens(answer.cached_tokens);
  end.set_answer_tokens(answer.completion.ids.size());
  end.set_policy(replace_invalid_utf8(answer.ruling.policy));
  end.set_certificate(replace_invalid_utf8(answer.ruling.certificate));
  end.set_fallback_reason(replace_invalid_utf8(answer.ruling.reason));
  for (const std::string& file : answer.files) end.add_files(replace_invalid_utf8(file));
  return write(response) ? Status() : gone();
}

}  // namespace kvkeep
