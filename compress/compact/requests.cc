#include "compress/compact/requests.h"

#include <algorithm>
#include <random>
#include <string_view>

#include "compress/divergence.h"
#include "compress/policy.h"

namespace kvkeep::compact {
namespace {

constexpr int kQuoteTokens = 64;
constexpr int kCueTokens = 5;
constexpr int kRepeatCueTokens = 8;
constexpr int kStudyTokens = 48;

// Each {} is a few words of the passage, which then ends the answer. Real answers mostly start by
// restating their question.
struct Exchange {
  std::string_view request;
  std::string_view opening;
};

constexpr Exchange kExchanges[] = {
    {"What does the text say about{}?", "The text says that"},
    {"Why{}?", "According to the passage,{} because"},
    {"Who or what is{}?", ""},
    {"What happened after{}?", "After{},"},
    {"How did{}?", "Based on the context, the answer is:"},
    {"Quote the passage with{}.", ""},
    {"Where was{}?", "It was in the"},
    {"What does{} do?", "The{} is used to"},
    {"What is the{}?", "The{} is"},
    {"When did{}?", "Answer:"},
};

constexpr std::string_view kStudyRequests[] = {
    "Summarize the text.",
    "List the facts in the text, with their names, numbers and dates.",
    "Write questions about the text, each followed by its answer.",
    "What is this about?",
    "Who is it about, and what do they do?",
    "What happens at the end?",
    "What comes first?",
    "What are the most important details?",
};

int room(const Study& study) {
  return study.forward().model().config.window - static_cast<int>(study.ids().size());
}

Status add(const Study& study, std::string_view request, std::span<const int32_t> answer,
           Requests& requests) {
  KV_ASSIGN(std::vector<int32_t> ids, study.prompts().ask(request));
  if (std::ssize(ids) >= room(study)) {
    return fail(ErrorCode::kInvalid,
                "the context's {} tokens leave no room to calibrate in the model's window of {}",
                study.ids().size(), study.forward().model().config.window);
  }
  ids.insert(ids.end(), answer.begin(), answer.end());
  ids.resize(std::min<int>(ids.size(), room(study)));
  requests.push_back(std::move(ids));
  return {};
}

// Unlike one long repetition, these stand where real questions will, and are made of the same
// template tokens.
Status add_quotes(const Study& study, std::span<const int32_t> body, Block block,
                  Requests& requests) {
  std::vector<std::span<const int32_t>> passages;
  for (int first = block.first; first < block.end(); first += kQuoteTokens) {
    passages.push_back(body.subspan(first, std::min(kQuoteTokens, block.end() - first)));
  }
  const int rest = static_cast<int>(body.size()) - block.entries;
  const int others = other_quoted_tokens(block.entries, body.size()) / kQuoteTokens;
  for (int64_t i = 0; i < others; ++i) {
    const int place = (rest - kQuoteTokens) * (2 * i + 1) / (2 * others);
    passages.push_back(
        body.subspan(place < block.first ? place : place + block.entries, kQuoteTokens));
  }

  std::minstd_rand random;
  for (const std::span<const int32_t> passage : passages) {
    const size_t length = std::min<size_t>(kCueTokens, passage.size());
    std::string cue = study.prompts().decode(
        passage.subspan(random() % ((passage.size() - length) / 4 + 1), length));
    if (!cue.starts_with(' ')) cue.insert(0, 1, ' ');

    const auto [request, opening] = kExchanges[requests.size() % std::size(kExchanges)];
    KV_ASSIGN(std::vector<int32_t> answer,
              study.prompts().encode(fmt::format(fmt::runtime(opening), cue)));
    answer.insert(answer.end(), passage.begin(), passage.end());
    KV_TRY(add(study, fmt::format(fmt::runtime(request), cue), answer, requests));
  }
  return {};
}

Status add_repeats(const Study& study, std::span<const int32_t> body, Block block,
                   Requests& requests) {
  const int length = std::max(room(study) - kStudyRoom / 3, kSlotStep);
  for (int first = block.first; first < block.end(); first += length) {
    const std::string request =
        first == 0 ? "Repeat the previous context exactly."
                   : "Repeat the part of the previous context exactly, starting with" +
                         study.prompts().decode(body.first(first).last(kRepeatCueTokens));
    KV_TRY(
        add(study, request, body.subspan(first, std::min(length, block.end() - first)), requests));
  }
  return {};
}

Status add_self_study(const Study& study, const Body& body, Requests& requests) {
  Requests questions;
  for (const std::string_view request : kStudyRequests) KV_TRY(add(study, request, {}, questions));
  const Model& model = study.forward().model();
  std::vector<int32_t> stop_ids = model.config.stop_ids;
  std::ranges::copy(study.prompts().stop_ids, std::back_inserter(stop_ids));
  KV_ASSIGN(std::vector<Probe> probes,
            answer_greedily(study.forward(), body.cache(model, body.entries()), questions,
                            kStudyTokens, stop_ids));
  for (Probe& probe : probes) {
    probe.question.insert(probe.question.end(), probe.answer.begin(), probe.answer.end() - 1);
    requests.push_back(std::move(probe.question));
  }
  return {};
}

}  // namespace

int other_quoted_tokens(int block_entries, int body_entries) {
  return std::min(block_entries, body_entries - block_entries) / 4 / kQuoteTokens * kQuoteTokens;
}

Result<Requests> make_requests(const Study& study, const Body& body, Block block, Queries queries) {
  const std::span<const int32_t> ids = study.ids().subspan(study.exact_tokens());
  Requests requests;
  if (quotes(queries)) {
    KV_TRY(add_quotes(study, ids, block, requests));
  } else {
    KV_TRY(add_repeats(study, ids, block, requests));
  }
  if (queries == Queries::kQuotesAndStudy || queries == Queries::kRepeatAndStudy) {
    KV_TRY(add_self_study(study, body, requests));
  }
  return requests;
}

}  // namespace kvkeep::compact
