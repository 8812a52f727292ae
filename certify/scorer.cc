#include "certify/scorer.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>
#include <utility>
#include <vector>

#include "certify/text.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

using Words = std::vector<std::string>;

// Raise it when any named scorer changes, since certificates carry it.
constexpr int kScorerRevision = 1;

bool is_punctuation(unsigned char c) { return std::ispunct(c) != 0; }

Words split_words(const std::string& text) {
  std::istringstream stream(text);
  Words words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

Words normalised(std::string_view text) {
  std::string lower = lower_case(text);
  std::erase_if(lower, is_punctuation);
  Words words = split_words(lower);
  std::erase_if(words, [](auto& word) { return word == "a" || word == "an" || word == "the"; });
  return words;
}

// ROUGE keeps the articles, and punctuation parts words.
Words rouge_words(std::string_view text) {
  std::string lower = lower_case(text);
  std::ranges::replace_if(lower, is_punctuation, ' ');
  return split_words(lower);
}

double f_measure(size_t common, const Words& a, const Words& b) {
  return a.empty() && b.empty() ? 1 : 2.0 * common / (a.size() + b.size());
}

double exact_match(std::string_view answer, std::string_view reference) {
  return normalised(answer) == normalised(reference);
}

double substring(std::string_view answer, std::string_view reference) {
  if (reference.empty()) return trimmed(answer).empty();
  return lower_case(answer).find(plain_name(reference)) != std::string::npos;
}

double rouge_l(std::string_view answer, std::string_view reference) {
  const Words a = rouge_words(answer);
  const Words b = rouge_words(reference);
  std::vector<size_t> longest(b.size() + 1);  // Common subsequence with each prefix of b.
  for (const std::string& word : a) {
    size_t diagonal = 0;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = word == b[j - 1] ? diagonal + 1 : std::max(longest[j], longest[j - 1]);
      diagonal = std::exchange(longest[j], best);
    }
  }
  return f_measure(longest.back(), a, b);
}

struct Measure {
  std::string_view name;
  double (*compare)(std::string_view answer, std::string_view reference);
};

constexpr Measure kMeasures[] = {
    {"f1", token_f1}, {"exact", exact_match}, {"substring", substring}, {"rouge-l", rouge_l}};

double against_references(const Measure& measure, const Question& question,
                          std::string_view answer) {
  double best = 0;
  double sum = 0;
  for (const std::string& reference : question.references) {
    const double score = measure.compare(answer, reference);
    best = std::max(best, score);
    sum += score;
  }
  return question.needs_all ? sum / question.references.size() : best;
}

}  // namespace

double token_f1(std::string_view answer, std::string_view reference) {
  Words a = normalised(answer);
  Words b = normalised(reference);
  std::ranges::sort(a);
  std::ranges::sort(b);
  Words common;
  std::ranges::set_intersection(a, b, std::back_inserter(common));
  return f_measure(common.size(), a, b);
}

Result<Scorer> named_scorer(std::string_view name) {
  Scorer scorer{std::string(name), fmt::format("{} {}", name, kScorerRevision)};
  if (name == kAgreement) {
    scorer.score = [](const Question&, const std::string& answer, const std::string& full_answer) {
      return token_f1(answer, full_answer);
    };
    return scorer;
  }
  const Measure* measure = std::ranges::find(kMeasures, name, &Measure::name);
  if (measure == std::end(kMeasures)) {
    return fail(ErrorCode::kInvalid, "'{}' is not {}", name, kScorerNames);
  }
  scorer.needs_references = true;
  scorer.score = [measure](const Question& question, const std::string& answer,
                           const std::string&) {
    return against_references(*measure, question, answer);
  };
  return scorer;
}

Status check_references(const DataSet& data, const Scorer& scorer) {
  for (const Document& document : data.documents) {
    for (const Question& question : document.questions) {
      if (!scorer.needs_references || !question.references.empty()) continue;
      return fail(ErrorCode::kInvalid,
                  "line {}: \"answers\" is missing or empty, which the scorer {} needs; "
                  "--scorer agreement needs none",
                  question.line, scorer.name);
    }
  }
  return {};
}

Result<double> parse_score(std::string_view text) {
  double score = -1;
  const auto is_score = [&score](std::string_view digits, double unit) {
    const char* end = digits.data() + digits.size();
    const auto [read, error] = std::from_chars(digits.data(), end, score);
    score /= unit;
    return error == std::errc() && read == end && score >= 0 && score <= 1;
  };
  if (is_score(text, 1)) return score;
  std::string number = plain_name(text);
  if (number.empty()) return fail(ErrorCode::kInvalid, "is empty");
  if (number == "true" || number == "false") return number == "true" ? 1.0 : 0.0;
  const bool percent = number.ends_with('%');
  number = std::string(trimmed(std::string_view(number).substr(0, number.size() - percent)));
  std::ranges::replace(number, ',', '.');  // No score is large enough to group its digits.
  if (is_score(std::string_view(number).substr(number.starts_with('+')), percent ? 100 : 1))
    return score;
  return fail(ErrorCode::kInvalid, "is {}, which is not a score from 0 to 1",
              json_quoted(shortened(trimmed(text), 40)));
}

}  // namespace kvkeep
