// How good an answer is, from 0 to 1.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "certify/data_set.h"

namespace kvkeep {

inline constexpr std::string_view kAgreement = "agreement";
inline constexpr std::string_view kScorerNames = "f1, exact, substring, rouge-l or agreement";

struct Scorer {
  std::string name;        // One of kScorerNames, or "command".
  std::string definition;  // Differs between scorers that may score differently.
  bool needs_references = false;
  std::function<Result<double>(const Question& question, const std::string& answer,
                               const std::string& full_answer)>
      score;
};

// Fails with kInvalid, listing the names.
Result<Scorer> named_scorer(std::string_view name);

inline constexpr int kDefaultScorerSeconds = 120;

// Runs a shell command for each answer, which gets the texts as JSON on its standard input and
// prints the score. If it fails or takes too long, that is an error and never a score.
Scorer command_scorer(const std::string& command, int timeout_seconds = kDefaultScorerSeconds);

// Fails, with the line, at the first question that lacks references which the scorer needs.
Status check_references(const DataSet& data, const Scorer& scorer);

// SQuAD's F1 over normalised words. Two texts that have none agree.
double token_f1(std::string_view answer, std::string_view reference);

// A score as people write it, such as "0.5", "0,5", "50%" or "true". The error is a complaint.
Result<double> parse_score(std::string_view text);

}  // namespace kvkeep
