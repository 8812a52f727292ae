#include "app/certify.h"

#include "certify/wording.h"
#include "cli/command.h"
#include "cli/exam_options.h"
#include "cli/format.h"
#include "cli/shared_options.h"

namespace kvkeep::cli {
namespace {

void print(Console& console, const CertifyReport& report) {
  const Verdict& verdict = report.verdict;
  Table table = {{"policy", "memory", "degraded", "bound", "p", "decision"}};
  std::vector<Json> policies;
  for (size_t i = 0; i < verdict.findings.size(); ++i) {
    const std::string& policy = verdict.grid.candidates[i].policy;
    const Finding& finding = verdict.findings[i];
    const auto [n, events] = finding.tally;
    table.push_back({policy, size_text(verdict.grid, finding.size),
                     fmt::format("{} of {}", events, n), percent(finding.risk_bound),
                     fmt::format("{:.2g}", finding.p_value), decision_name(finding.decision)});
    policies.push_back(Json::object({{"policy", policy},
                                     {"n", n},
                                     {"events", events},
                                     {"p_value", finding.p_value},
                                     {"risk_bound", finding.risk_bound},
                                     {"size", finding.size},
                                     {"certified", finding.decision == Decision::kCertified},
                                     {"decision", decision_name(finding.decision)}}));
    if (finding.errors > 0) {
      console.note(fmt::format("{} gave an error on {}, counted as degraded; see answers.jsonl",
                               policy, format_count(finding.errors, "request")));
    }
  }
  console.print(fmt::format("{}\n{}\n\n", headline(verdict), explanation(verdict)));
  if (verdict.total.n > 0) console.print(format_table(table) + "\n");
  console.print(format_table({{"certificate", report.certificate_file.string()},
                              {"report", report.report_file.string()}}));
  console.print_json(Json::object({{"selected", verdict.selected_policy()},
                                   {"fallback", !verdict.selected},
                                   {"fallback_reason", fallback_name(verdict.fallback)},
                                   {"explanation", explanation(verdict)},
                                   {"n", verdict.total.n},
                                   {"requests", verdict.total.requests},
                                   {"needed", verdict.needed},
                                   {"size_unit_entries", verdict.grid.relative_to},
                                   {"policies", Json::list(policies)},
                                   {"certificate", report.certificate_file.string()},
                                   {"report", report.report_file.string()}}));
}

class Certify : public Command {
 public:
  void declare(Options& options) override {
    declare_exam(options, &request_.exam, /*required=*/false);
    options.text("--context", "NAME", "Certify this context alone, over the data's questions",
                 &request_.context);
    options
        .path("--scores", "FILE", "Another engine's scores, in place of a model and data",
              &request_.scores)
        .excludes =
        "--model --data --context --policy --scorer --scorer-command --scorer-timeout "
        "--max-tokens --limit";
    options.text("--engine", "NAME", "What measured the scores", &request_.engine).excludes =
        "--data";
    Contract& contract = request_.contract;
    options.number("--risk", "The share of requests that may degrade", &contract.risk, 1e-6, 0.99);
    options.number("--confidence", "That the promise is true", &contract.confidence, 0.5, 0.999999);
    options.number("--tolerance", "A larger loss of score is degradation", &contract.tolerance, 0,
                   0.99);
    options.text("--group-by", "FIELD", "Demand the contract of every group", &request_.group_by);
    options.path("--out", "DIR", "For the certificate and the report", &request_.out).required =
        true;
    options.flag("--redact", "Leave the requests' text out", &request_.redact);
    declare_store(options, &request_.store);
  }

  Status check_usage() const override {
    const bool has_model = !request_.exam.model.empty() || !request_.context.empty();
    if (!request_.scores.empty() || (has_model && !request_.exam.data.empty())) return {};
    return fail(ErrorCode::kInvalid,
                "give --model and --data, or --context and --data, or --scores; see 'kvkeep "
                "certify --help'");
  }

  Status run(Console& console) override {
    const auto notes = [&](std::string_view line) { console.note(line); };
    KV_ASSIGN(const CertifyReport report, certify(request_, notes, console.progress()));
    print(console, report);
    return {};
  }

 private:
  CertifyRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_certify() { return std::make_unique<Certify>(); }

}  // namespace kvkeep::cli
