#include "cli/reports.h"

#include "app/model_files.h"

namespace kvkeep::cli {

TextSink stream_to(Console& console) {
  return [&console](std::string_view text) {
    console.print(text);
    return Status();
  };
}

void note_stop(Console& console, StopReason reason) {
  if (reason == StopReason::kMaxTokens) console.note("(stopped at --max-tokens)");
  if (reason == StopReason::kWindow) console.note("(stopped at the end of the model's window)");
}

void note_fallback(Console& console, const std::string& reason) {
  if (!reason.empty()) console.note(fmt::format("(using the full cache: {})", reason));
}

const char* stop_name(StopReason reason) {
  if (reason == StopReason::kStopToken || reason == StopReason::kStopText) return "stop";
  return reason == StopReason::kMaxTokens ? "max_tokens" : "window";
}

Table describe_sizes(const ContextSummary& context) {
  const double share = 100.0 * double(context.bytes) / double(context.full_bytes);
  const std::string chunks =
      context.chunks > 0 ? ", as " + format_count(context.chunks, "chunk") : "";
  return {{"name", context.name},
          {"model", parse_model_reference(context.model).model},
          {"text", fmt::format("{} in {}{}", format_count(context.tokens, "token"),
                               format_count(context.files, "file"), chunks)},
          {"policy", context.policy},
          {"size", fmt::format("{}, {:.0f}% of the 16-bit cache's {}", format_bytes(context.bytes),
                               share, format_bytes(context.full_bytes))}};
}

Json::Fields size_fields(const ContextSummary& context) {
  return {{"name", context.name},     {"model", parse_model_reference(context.model).model},
          {"tokens", context.tokens}, {"policy", context.policy},
          {"bytes", context.bytes},   {"full_bytes", context.full_bytes},
          {"chunks", context.chunks}};
}

Table describe_stored(const ContextSummary& context) {
  Table table = describe_sizes(context);
  if (context.basis_bytes > 0) {
    table.push_back({"bases", format_bytes(context.basis_bytes) +
                                  " more, which the model's quantized contexts share"});
  }
  table.push_back({"kl", format_kl(context.kl) + " nats a token from the 16-bit cache"});
  return table;
}

Json::Fields stored_fields(const ContextSummary& context) {
  Json::Fields fields = size_fields(context);
  fields.insert(
      fields.end(),
      {{"basis_bytes", context.basis_bytes}, {"kl", context.kl}, {"created", context.created}});
  return fields;
}

std::string format_kl(double kl) { return fmt::format("{:.2g}", kl); }

}  // namespace kvkeep::cli
