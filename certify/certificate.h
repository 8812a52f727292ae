// What was shown, and of what. docs/certificate-format.md has the fields.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "certify/trial.h"

namespace kvkeep {

inline constexpr std::string_view kCertificateFile = "certificate.json";

// What was measured. A certificate holds for nothing else.
struct Scope {
  std::string engine;  // Such as "kvkeep cpu".
  std::string form;    // How the engine holds a compressed cache.
  std::string model;   // For people; the fingerprint decides.
  std::string scorer;
  std::string context;   // The name of the one context that is covered, or empty.
  std::string group_by;  // May be empty.
  int answer_tokens = 0;
  int least_tokens = 0;  // Of a context. 0 where lengths aren't known.
  int most_tokens = 0;
  // In hex, under "model", "prompt", "calibration", "policy_code", "data", "scorer" and "context".
  // One that doesn't apply is left out.
  std::map<std::string, std::string> fingerprints;
};

struct Certificate {
  std::string id;  // The same for the same findings, whenever they were made.
  std::string selected;
  Contract contract;
  Scope scope;
};

Certificate make_certificate(const Verdict& verdict, Scope scope);

std::string certificate_json(const Certificate& certificate, const Verdict& verdict);

// Without the findings: all that read_certificate() reads.
std::string certificate_json(const Certificate& certificate);

// Fails with kUnsupported for a newer version, and with kInvalid for a file that was edited.
Result<Certificate> read_certificate(const std::filesystem::path& path);

// Why the certificate says nothing of `actual`, or empty if it holds. Of `actual`, this reads the
// engine, the form and the fingerprints that it has; `tokens` is 0 if no context is at hand.
std::string find_mismatch(const Certificate& certificate, const Scope& actual, int tokens);

// How answers are to be written.
struct Decoding {
  int max_tokens = 0;  // 0: as many as were certified.
  double temperature = 0;
  bool lone_question = true;  // With no earlier turns and no instructions.
};

// Why answers that were measured in `scope` say nothing of these, or empty.
std::string find_mismatch(const Scope& scope, const Decoding& decoding);

const char* decision_name(Decision decision);
const char* fallback_name(Fallback fallback);

// A hash of the source files that decide what a policy does.
std::string_view policy_code_fingerprint();

}  // namespace kvkeep
