#include "certify/score_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <unordered_map>

#include "certify/draw.h"
#include "certify/records.h"
#include "certify/scorer.h"
#include "certify/text.h"

namespace kvkeep {
namespace {

Result<double> read_score(const Field& row, const std::string& column) {
  KV_ASSIGN(const Field* cell, row.require({column}));
  Result<double> score = parse_score(cell->text);
  if (score.ok()) return score;
  KV_TRY(row.required_text({column}));
  return cell->wrong(score.error().message);
}

// The mean length of the contexts, if the file gives it.
Result<std::optional<double>> read_mean_tokens(std::span<const Field> rows) {
  if (!rows.front().find({"tokens"})) return std::optional<double>();
  double sum = 0;
  for (const Field& row : rows) {
    KV_ASSIGN(const std::string text, row.required_text({"tokens"}));
    int tokens = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, tokens).ptr != end || tokens < 1) {
      return row.find({"tokens"})->wrong("must be a whole number over 0, in plain digits");
    }
    sum += tokens;
  }
  return std::optional(sum / rows.size());
}

// Without quotation marks, entries=1,024 in a header is two columns.
Status check_whole_names(const Field& row) {
  const auto cut =
      std::ranges::adjacent_find(row.children, [](const Field& one, const Field& next) {
        return one.name.find('=') != one.name.npos && !next.name.empty() &&
               next.name.find_first_not_of("0123456789") == next.name.npos;
      });
  if (cut == row.children.end()) return {};
  return fail(ErrorCode::kInvalid,
              "the column \"{}\" looks like the end of a number in the policy before it; write "
              "numbers without commas",
              cut[1].name);
}

// A policy's name has a colon. Every row is searched, so that one which lacks a column is refused.
Status read_columns(std::span<const Field> rows, const std::string& group_by, ScoreFile& file) {
  KV_TRY(check_whole_names(rows.front()));
  std::set<std::string> names;
  const Field* above = nullptr;
  for (const Field& row : rows) {
    const auto same_column = [](const Field& a, const Field& b) {
      return a.name == b.name && !a.name.empty();
    };
    if (above && std::ranges::equal(row.children, above->children, same_column)) continue;
    above = &row;
    for (const Field& cell : row.children) {
      if (!cell.name.empty() || !cell.text.empty()) names.insert(cell.name);
    }
  }
  for (const char* known :
       {"id", "full", "task", "dataset", "question", "tokens", group_by.c_str()}) {
    if (*known != '\0') names.erase(known);
  }
  for (const std::string_view known : kDocumentNames) names.erase(std::string(known));
  std::vector<std::string> policies;
  for (const std::string& name : names) {
    (name.find(':') == name.npos ? file.unused_columns : policies).push_back(name);
  }
  if (policies.empty()) {
    return fail(ErrorCode::kInvalid, "no column is named as a policy, such as snapkv:keep=0.25");
  }
  std::optional<double> tokens;
  if (std::ranges::any_of(policies,
                          [](auto& name) { return name.find("entries=") != name.npos; })) {
    KV_ASSIGN(tokens, read_mean_tokens(rows));
  }
  KV_ASSIGN(file.grid, make_grid(policies, tokens));
  return {};
}

Result<Outcome> read_outcome(const Field& row, const Grid& grid, const std::string& group_by) {
  Outcome outcome{.full = {.size = 1}};
  KV_ASSIGN(const std::string id, row.required_text({"id"}));
  outcome.id = trimmed(id);
  if (!group_by.empty()) {
    KV_ASSIGN(const std::string group, row.required_text({group_by}));
    outcome.group = trimmed(group);
  }
  KV_ASSIGN(outcome.task, row.label({"task", "dataset"}));
  KV_ASSIGN(outcome.question, row.label({"question"}));
  KV_ASSIGN(outcome.full.score, read_score(row, "full"));
  outcome.attempts.reserve(grid.candidates.size());
  for (const Candidate& candidate : grid.candidates) {
    KV_ASSIGN(const double score, read_score(row, candidate.policy));
    outcome.attempts.emplace_back(Attempt{score, candidate.nominal_size});
  }
  return outcome;
}

Result<ScoreFile> read_rows(const std::filesystem::path& path, const std::string& group_by) {
  KV_ASSIGN(std::vector<Field> rows, read_records(path, {"full"}));
  ScoreFile file;
  KV_TRY(read_columns(rows, group_by, file));
  const bool has_documents =
      std::ranges::any_of(rows, [&](const Field& row) { return row.find(kDocumentNames); });

  std::map<Digest, std::pair<int, ScoreRow>> shuffled;
  for (Field& unread : rows) {
    const Field row = std::move(unread);  // Its memory serves the outcomes that follow.
    KV_ASSIGN(Outcome outcome, read_outcome(row, file.grid, group_by));
    KV_ASSIGN(const std::string document,
              has_documents ? row.required_text(kDocumentNames) : outcome.id);
    ScoreRow read{std::string(trimmed(document)), std::move(outcome)};
    const Digest place = draw(read.document, read.outcome.group + '\n' + read.outcome.id);
    const auto [first, is_new] = shuffled.try_emplace(place, row.line, std::move(read));
    if (!is_new) {
      return row.find({"id"})->wrong(fmt::format("repeats that of line {}", first->second.first));
    }
  }

  Sha256 digest;
  for (const Candidate& candidate : file.grid.candidates) digest.field("policy", candidate.policy);
  std::vector<int32_t> scores;
  file.rows.reserve(rows.size());
  for (auto& [place, entry] : shuffled) {
    // Rounded, so that 0.07 and 7% are the same.
    const auto rounded = [](double score) {
      return static_cast<int32_t>(std::lround(score * 1e9));
    };
    scores = {rounded(entry.second.outcome.full.score)};
    for (const auto& one : entry.second.outcome.attempts) scores.push_back(rounded(one->score));
    digest.add(std::as_bytes(std::span(place))).add(std::as_bytes(std::span(scores)));
    file.rows.push_back(std::move(entry.second));
  }
  file.digest = digest.finish();
  return file;
}

}  // namespace

Result<ScoreFile> read_score_file(const std::filesystem::path& path, const std::string& group_by) {
  Result<ScoreFile> file = read_rows(path, plain_name(group_by));
  if (!file.ok()) return file.error().within(path.string());
  return file;
}

Verdict judge(const Contract& contract, const ScoreFile& file) {
  std::vector<const Outcome*> drawn;
  std::unordered_map<std::string, size_t> places;  // In `drawn`, by document and group.
  places.reserve(file.rows.size());
  for (const auto& [document, outcome] : file.rows) {
    const auto [place, is_new] = places.try_emplace(
        fmt::format("{}:{}{}", document.size(), document, outcome.group), drawn.size());
    if (is_new) drawn.push_back(&outcome);
    const Outcome*& chosen = drawn[place->second];
    if (!contract.could_degrade(chosen->full.score)) chosen = &outcome;
  }
  GroupCounts groups;
  for (const Outcome* outcome : drawn) ++groups[outcome->group].requests;
  Trial trial(contract, file.grid, std::move(groups));
  for (const Outcome* outcome : drawn) trial.add(*outcome);
  Verdict verdict = std::move(trial).conclude();
  verdict.pooled = drawn.size() < file.rows.size();
  return verdict;
}

}  // namespace kvkeep
