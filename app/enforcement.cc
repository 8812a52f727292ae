#include "app/enforcement.h"

#include "app/calibration_file.h"
#include "app/completion.h"
#include "app/exam.h"
#include "app/folders.h"
#include "app/monitor_file.h"
#include "kvstore/disk/posix.h"

namespace kvkeep {
namespace {

// Empty if it stands. A record that can't be read may have been a revocation.
std::string find_revocation(const Enforcement& enforcement, const std::string& id) {
  const Result<Monitor> monitor =
      enforcement.monitor ? *enforcement.monitor : read_monitor(enforcement.store_folder, id);
  if (!monitor.ok()) return "the certificate's record is unreadable: " + monitor.error().message;
  if (!monitor->revoked) return "";
  return fmt::format("the certificate was revoked, when {} of {} sampled answers had disagreed",
                     monitor->events, monitor->samples);
}

Ruling full_cache(std::string reason) { return {"full", "", std::move(reason)}; }

std::filesystem::path kept_path(const Enforcement& enforcement, const std::string& id) {
  return enforcement.store_folder / "certificates" / (id + ".json");
}

Result<Ruling> rule_by_kept(Enforcement enforcement, const std::string& id, const Engine& engine,
                            const Chat& chat, std::span<const int32_t> ids) {
  Result<Certificate> kept = read_certificate(kept_path(enforcement, id));
  if (!kept.ok() || kept->id != id) {
    return full_cache(
        "this store has no sound copy of the context's certificate; give --certificate");
  }
  enforcement.certificate = *std::move(kept);
  return rule(enforcement, engine, chat, ids);
}

std::string hash_of(std::span<const int32_t> ids) {
  return to_hex(Sha256().add(std::as_bytes(ids)).finish());
}

}  // namespace

Result<Enforcement> make_enforcement(const std::filesystem::path& certificate,
                                     const std::filesystem::path& store) {
  Enforcement enforcement;
  KV_ASSIGN(enforcement.store_folder, store_folder(store));
  if (certificate.empty()) return enforcement;
  std::error_code unknown;
  const bool is_folder = std::filesystem::is_directory(certificate, unknown);
  KV_ASSIGN(enforcement.certificate,
            read_certificate(is_folder ? certificate / kCertificateFile : certificate));
  return enforcement;
}

Result<Scope> current_scope(const Engine& engine, const Chat& chat,
                            std::span<const int32_t> context_ids) {
  Scope scope{.engine = engine.kind() == DeviceKind::kCuda ? "kvkeep cuda" : "kvkeep cpu",
              .form = "segments"};
  KV_ASSIGN(const Digest model, context_fingerprint(engine.model(), chat));
  KV_ASSIGN(const std::vector<int32_t> markup, chat.format.encode_question("?"));
  const Digest prompt = Sha256()
                            .field(chat.format.family(), std::as_bytes(std::span(markup)))
                            .field("stop", std::as_bytes(std::span(chat.stop_ids)))
                            .finish();
  KV_ASSIGN(const Digest calibration, calibration_origin(engine.model()));
  scope.fingerprints = {{"model", to_hex(model)},
                        {"prompt", to_hex(prompt)},
                        {"calibration", to_hex(calibration)},
                        {"policy_code", std::string(policy_code_fingerprint())}};
  if (!context_ids.empty()) scope.fingerprints["context"] = hash_of(context_ids);
  return scope;
}

Result<Ruling> rule(const Enforcement& enforcement, const Engine& engine, const Chat& chat,
                    std::span<const int32_t> ids) {
  const Certificate& certificate = enforcement.certificate.value();
  KV_ASSIGN(const Scope actual, current_scope(engine, chat, ids));
  std::string reason = find_mismatch(certificate, actual, ids.size());
  if (reason.empty()) reason = find_revocation(enforcement, certificate.id);
  if (reason.empty()) reason = find_mismatch(certificate.scope, enforcement.decoding);
  if (!reason.empty()) return full_cache(reason);
  return Ruling{certificate.selected, certificate.id, "", certificate.scope.answer_tokens};
}

Status keep_certificate(const Enforcement& enforcement) {
  const Certificate& certificate = enforcement.certificate.value();
  const std::filesystem::path path = kept_path(enforcement, certificate.id);
  KV_TRY(create_private_folder(path.parent_path()));
  return replace_file(path, certificate_json(certificate));
}

Error beyond_certificates(const std::string& name) {
  return fail(ErrorCode::kInvalid,
              "'{}' is beyond the model's window, and no certificate covers a context in chunks",
              name);
}

Result<ContextPrompt> stored_prompt(Store& store, const std::string& name, const Chat& chat) {
  KV_ASSIGN(ContextDescription described, describe_context(store, name));
  if (described.summary.chunks > 0) return beyond_certificates(name);
  KV_ASSIGN(ContextPrompt prompt, chat.format.encode_context("-"));  // As a file's label starts.
  prompt.tokens = std::move(described.source.ids);
  return prompt;
}

Result<Ruling> rule_on(const Enforcement& enforcement, Store& store, const Engine& engine,
                       const Chat& chat, const ContextSummary& stored) {
  if (!enforcement.certificate && stored.certificate.empty()) return Ruling{stored.policy};
  if (stored.chunks > 0) return beyond_certificates(stored.name);
  KV_ASSIGN(const ContextPrompt prompt, stored_prompt(store, stored.name, chat));
  return enforcement.certificate
             ? rule(enforcement, engine, chat, prompt.tokens)
             : rule_by_kept(enforcement, stored.certificate, engine, chat, prompt.tokens);
}

// The same policy without the certificate's id may be the work of other code.
bool is_stored_under(const Ruling& ruling, const ContextSummary& stored) {
  return ruling.policy == stored.policy && ruling.certificate == stored.certificate;
}

Result<KvCache> load_under(const Ruling& ruling, Store& store, const Engine& engine,
                           const Chat& chat, const ContextSummary& stored, int threads,
                           const Progress& progress) {
  if (is_stored_under(ruling, stored)) {
    KV_ASSIGN(LoadedContext loaded,
              load_context(store, stored.name, engine.model(), stored.fingerprint));
    return std::move(loaded.cache);
  }
  KV_ASSIGN(const Policy policy, Policy::parse(ruling.policy));
  KV_ASSIGN(const ContextPrompt prompt, stored_prompt(store, stored.name, chat));
  const Subject subject = make_subject(engine, chat, kDefaultAnswerTokens, threads);
  KV_ASSIGN(Prefilled prefilled, Prefilled::read(subject, prompt, progress));
  return prefilled.under(policy, progress);
}

int answer_limit(const Ruling& ruling, int wanted) {
  if (wanted > 0) return wanted;
  return ruling.answer_tokens > 0 ? ruling.answer_tokens : CompletionSettings().max_tokens;
}

}  // namespace kvkeep
