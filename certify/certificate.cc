#include "certify/certificate.h"

#include <fmt/chrono.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "runtime/config.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "kvkeep certificate";
constexpr int kVersion = 1;

// Revocations are filed under the id, so what is hashed here must never change.
std::string compute_id(const Certificate& certificate) {
  const auto& [id, selected, contract, scope] = certificate;
  Sha256 hash;
  hash.field("selected", selected)
      .field("contract", fmt::format("{:.12f} {:.12f} {:.12f}", contract.tolerance, contract.risk,
                                     contract.confidence))
      .field("engine", scope.engine)
      .field("form", scope.form)
      .field("scorer", scope.scorer)
      .field("tokens",
             fmt::format("{} {} {}", scope.answer_tokens, scope.least_tokens, scope.most_tokens));
  for (const auto& [name, value] : scope.fingerprints) hash.field(name, value);
  return to_hex(hash.finish());
}

std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json terms_json(const Certificate& certificate) {
  const auto& [id, selected, contract, scope] = certificate;
  return {{"format", kFormat},
          {"version", kVersion},
          {"id", id},
          {"selected", selected},
          {"contract",
           {{"tolerance", contract.tolerance},
            {"risk", contract.risk},
            {"confidence", contract.confidence}}},
          {"scope",
           {{"engine", scope.engine},
            {"form", scope.form},
            {"model", scope.model},
            {"scorer", scope.scorer},
            {"context", scope.context},
            {"group_by", scope.group_by},
            {"answer_tokens", scope.answer_tokens},
            {"least_tokens", scope.least_tokens},
            {"most_tokens", scope.most_tokens}}},
          {"fingerprints", scope.fingerprints}};
}

Json count_json(const GroupCount& count) {
  return {{"requests", count.requests}, {"examined", count.examined}, {"n", count.n}};
}

Json finding_json(const Candidate& candidate, const Finding& finding, bool grouped) {
  Json json = {{"policy", candidate.policy},
               {"family", candidate.family},
               {"decision", decision_name(finding.decision)},
               {"certified", finding.decision == Decision::kCertified},
               {"n", finding.tally.n},
               {"events", finding.tally.events},
               {"errors", finding.errors},
               {"p_value", finding.p_value},
               {"risk_bound", finding.risk_bound},
               {"mean_loss", finding.mean_loss},
               {"size", finding.size}};
  for (const auto& [name, tally] : finding.groups) {
    if (grouped) json["groups"][name] = {{"n", tally.n}, {"events", tally.events}};
  }
  return json;
}

Result<Certificate> read_fields(const JsonValue& json) {
  if (json["format"].text_or("") != kFormat) return fail(ErrorCode::kInvalid, "not a certificate");
  const int64_t version = json["version"].integer(1, INT32_MAX);
  if (version > kVersion) {
    return fail(ErrorCode::kUnsupported, "a certificate of version {}, and this kvkeep reads {}",
                version, kVersion);
  }
  const JsonValue contract = json["contract"];
  const JsonValue scope = json["scope"];
  const auto tokens = [&](const char* name) { return int(scope[name].integer(0, kMaxPosition)); };
  Certificate certificate{
      json["id"].text(),
      json["selected"].text(),
      {contract["tolerance"].number(0, 1), contract["risk"].number(0, 1),
       contract["confidence"].number(0, 1)},
      {scope["engine"].text(), scope["form"].text(), scope["model"].text(), scope["scorer"].text(),
       scope["context"].text(), scope["group_by"].text(), tokens("answer_tokens"),
       tokens("least_tokens"), tokens("most_tokens")}};
  json["fingerprints"].for_each_member([&](std::string_view name, const JsonValue& value) {
    certificate.scope.fingerprints[std::string(name)] = value.text();
  });
  KV_TRY(json.status());
  if (compute_id(certificate) == certificate.id) return certificate;
  return fail(ErrorCode::kInvalid, "the certificate was edited or is damaged; certify again");
}

}  // namespace

const char* decision_name(Decision decision) {
  if (decision == Decision::kCertified) return "certified";
  return decision == Decision::kFailed ? "failed" : "not reached";
}

const char* fallback_name(Fallback fallback) {
  constexpr const char* kNames[] = {"none", "too_few_requests", "too_few_could_degrade",
                                    "none_passed"};
  return kNames[static_cast<int>(fallback)];
}

Certificate make_certificate(const Verdict& verdict, Scope scope) {
  if (!verdict.outcomes.empty()) {
    const auto [least, most] = std::ranges::minmax_element(verdict.outcomes, {}, &Outcome::tokens);
    scope.least_tokens = least->tokens;
    scope.most_tokens = most->tokens;
  }
  Certificate certificate{"", verdict.selected_policy(), verdict.contract, std::move(scope)};
  certificate.id = compute_id(certificate);
  return certificate;
}

std::string certificate_json(const Certificate& certificate) {
  return to_text(terms_json(certificate));
}

std::string certificate_json(const Certificate& certificate, const Verdict& verdict) {
  Json json = terms_json(certificate);
  json.update({{"created", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
               {"fallback", !verdict.selected},
               {"fallback_reason", fallback_name(verdict.fallback)},
               {"size_unit_entries", verdict.grid.relative_to},
               {"families", verdict.grid.families},
               {"needed", verdict.needed}});
  json.update(count_json(verdict.total));
  const bool grouped = !certificate.scope.group_by.empty();
  for (const auto& [name, count] : verdict.groups) {
    if (grouped) json["groups"][name] = count_json(count);
  }
  for (size_t i = 0; i < verdict.findings.size(); ++i) {
    json["policies"].push_back(
        finding_json(verdict.grid.candidates[i], verdict.findings[i], grouped));
  }
  return to_text(json);
}

Result<Certificate> read_certificate(const std::filesystem::path& path) {
  KV_ASSIGN(const JsonValue json, JsonValue::read(path));
  Result<Certificate> certificate = read_fields(json);
  if (!certificate.ok()) return certificate.error().within(path.string());
  return certificate;
}

std::string find_mismatch(const Certificate& certificate, const Scope& actual, int tokens) {
  const Scope& scope = certificate.scope;
  if (certificate.selected == "full") return "the certificate selects the full cache";
  if (scope.engine != actual.engine || scope.form != actual.form) {
    return fmt::format("the certificate is for {} ({}), and this is {} ({})", scope.engine,
                       scope.form, actual.engine, actual.form);
  }
  const std::pair<const char*, std::string> checks[] = {
      {"model", fmt::format("other weights or settings, those of {}", scope.model)},
      {"prompt", "another chat template"},
      {"calibration", "another calibration"},
      {"policy_code", "another version of the policies' code"},
      {"context", fmt::format("the context '{}' alone, as it was then", scope.context)}};
  for (const auto& [name, other] : checks) {
    const auto certified = scope.fingerprints.find(name);
    const auto found = actual.fingerprints.find(name);
    if (certified != scope.fingerprints.end() && found != actual.fingerprints.end() &&
        certified->second != found->second) {
      return "the certificate is for " + other;
    }
  }
  if (tokens == 0 || (tokens >= scope.least_tokens && tokens <= scope.most_tokens)) return "";
  return fmt::format("the context has {} tokens, and the certificate covers {} to {}", tokens,
                     scope.least_tokens, scope.most_tokens);
}

std::string find_mismatch(const Scope& scope, const Decoding& decoding) {
  if (decoding.temperature > 0)
    return "the certificate covers greedy answers, and the temperature is over 0";
  if (!decoding.lone_question) {
    return "the certificate covers single questions, without earlier turns or instructions";
  }
  if (decoding.max_tokens <= scope.answer_tokens) return "";
  return fmt::format("the certificate covers answers of up to {} tokens, and more are asked for",
                     scope.answer_tokens);
}

}  // namespace kvkeep
