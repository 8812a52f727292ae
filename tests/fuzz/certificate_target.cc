#include "certify/certificate.h"
#include "tests/fuzz/targets.h"

namespace kvkeep {
namespace {

std::vector<std::string> seeds() {
  Verdict verdict;
  verdict.contract = {.tolerance = 0.1, .risk = 0.05, .confidence = 0.95};
  const Scope scope{
      "kvkeep cpu", "packed", "a model", "f1", "notes",
      "task",       64,       10,        900,  {{"model", "0a1b"}, {"prompt", "2c3d"}}};
  const Certificate certificate = make_certificate(verdict, scope);
  return {certificate_json(certificate), certificate_json(certificate, verdict)};
}

Result<Certificate> read(std::string_view text) {
  static const ScratchFolder folder;
  return read_certificate(rewrite(folder, kCertificateFile, text));
}

Status run(std::string_view input) {
  static const Certificate issued = *read(seeds().front());
  KV_ASSIGN(const Certificate certificate, read(input));
  // No edit to what was certified goes unseen.
  if (certificate.id == issued.id) {
    KV_CHECK(certificate.selected == issued.selected &&
             certificate.scope.fingerprints == issued.scope.fingerprints &&
             certificate.scope.most_tokens == issued.scope.most_tokens);
  }
  const std::string written = certificate_json(certificate);
  KV_CHECK(certificate_json(*read(written)) == written);
  return {};
}

}  // namespace

const FuzzTarget kCertificateTarget{"certificate", seeds, run};

}  // namespace kvkeep
