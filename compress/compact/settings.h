// The first stage of a policy that compacts, such as "surgeon:keep=0.05". See docs/compaction.md.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kvkeep::compact {

enum class Method { kStreaming, kSnapKv, kH2o, kKvzip, kAttentionMatching, kSurgeon };

// What the model reads or writes after the context, to give the calibration queries.
enum class Queries {
  kQuotes,  // Many short requests, each answered by a passage.
  kRepeat,  // One request to repeat everything.
  // Each of those, and what the model writes when asked for a summary, facts and questions.
  kQuotesAndStudy,
  kRepeatAndStudy,
};

constexpr bool quotes(Queries queries) {
  return queries == Queries::kQuotes || queries == Queries::kQuotesAndStudy;
}

struct Settings {
  Method method = Method::kSurgeon;
  // One of these is not zero.
  double keep = 0;
  int entries = 0;

  Queries queries = Queries::kQuotes;
  // Fits as the papers do: the context's softmax alone, a ridge towards zero, biases within 3.
  bool published = false;
  // Fits for stock engines: heads of one length, and no biases.
  bool portable = false;
  bool on_policy = false;
  // Each of these can be turned off, to see what it is worth.
  bool uneven = true;
  bool compensate = true;
  bool biases = true;
  bool values = true;
  bool rounding = true;  // Whether the fit knows of the quantization that follows.

  bool fits() const { return method == Method::kAttentionMatching || method == Method::kSurgeon; }
  // The share that is kept of `tokens` tokens, at most 1.
  double share(int tokens) const;
  // The one spelling, which parses to the same.
  std::string text() const;
};

inline constexpr std::string_view kForms =
    "METHOD:keep=S with 0 < S <= 1 or METHOD:entries=N, where METHOD is surgeon, am, kvzip, h2o, "
    "snapkv or streaming, and surgeon also takes "
    "[,portable|published][,queries=quotes|repeat|study|repeat-study]"
    "[,on-policy][,without=budgets|compensation|biases|values|rounding]";

std::optional<Method> find_method(std::string_view name);

// `arguments` is what follows the colon.
std::optional<Settings> parse_settings(Method method, std::string_view arguments);

}  // namespace kvkeep::compact
