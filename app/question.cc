#include "app/question.h"

#include <algorithm>
#include <set>

#include "app/chunk_frame.h"
#include "app/ranking.h"
#include "compress/policy.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

// What the context leaves of the window. Chunks give way, down to half of it.
int free_tokens(const ModelConfig& config, const ContextSummary& context) {
  return context.chunks > 0 ? config.window / 2 : config.window - context.tokens;
}

int answer_room(const ModelConfig& config, const ContextSummary& context, int max_tokens) {
  return std::min(max_tokens, free_tokens(config, context) / 2);
}

// A follow-up may not say what it is about, so the question before it counts too, half as much.
std::string search_query(std::span<const Message> turns) {
  const auto earlier = std::find_if(turns.rbegin() + 1, turns.rend(),
                                    [](const Message& turn) { return turn.role == Role::kUser; });
  if (earlier == turns.rend()) return turns.back().content;
  return fmt::format("{0} {0} {1}", turns.back().content, earlier->content);
}

std::optional<Policy> policy_for_turns(const Ruling& ruling) {
  // Chunks under different policies have none in common.
  const Result<Policy> policy = Policy::parse(ruling.policy);
  if (!policy.ok() || !ruling.certificate.empty()) return std::nullopt;
  return *policy;
}

}  // namespace

bool is_blank(std::string_view text) { return is_utf8(text) && trim_start(text).empty(); }

Result<std::vector<int32_t>> encode_turns(const Chat& chat, std::span<const Message> turns) {
  std::string first;
  for (; !turns.empty() && turns.front().role == Role::kSystem; turns = turns.subspan(1)) {
    if (!is_blank(turns.front().content)) first += turns.front().content + "\n\n";
  }
  if (turns.empty() || turns.front().role != Role::kUser || turns.back().role != Role::kUser) {
    return fail(ErrorCode::kInvalid,
                "a conversation about a context must begin and end with a user message");
  }
  if (is_blank(turns.back().content)) return fail(ErrorCode::kInvalid, "the question is blank");
  Result<std::vector<int32_t>> ids =
      chat.format.encode_question(first + turns.front().content, turns.subspan(1));
  if (!ids.ok()) return ids.error().within("the question");
  return ids;
}

int room_for_turns(const ModelConfig& config, const ContextSummary& context, int max_tokens) {
  return free_tokens(config, context) - answer_room(config, context, max_tokens);
}

Result<PosedQuestion> pose_to_chunks(Store& store, const Model& model, const Chat& chat,
                                     const ContextSummary& context, std::span<const Message> turns,
                                     const ChunkChoice& choice) {
  KV_ASSIGN(std::vector<int32_t> ids, encode_turns(chat, turns));
  KV_ASSIGN(const ChunkFrame frame, chunk_frame(chat));
  ids.insert(ids.begin(), frame.question_lead.begin(), frame.question_lead.end());
  // Before the ranking, which takes long for a long question.
  KV_TRY(check_fit(model.config, static_cast<int>(frame.opening.size()), ids.size()));
  const int room = model.config.window - static_cast<int>(ids.size()) -
                   answer_room(model.config, context, choice.max_tokens);

  const auto choose = [&](const Catalog& catalog,
                          std::string_view index) -> Result<std::vector<size_t>> {
    KV_ASSIGN(const std::vector<size_t> ranked,
              rank_texts(index, catalog.chunks.size() - 1, search_query(turns)));
    std::vector<size_t> chosen;
    int left = room - catalog.chunks.front().summary.tokens;
    for (const size_t place : ranked) {
      left -= catalog.chunks[place].summary.tokens;
      if (!chosen.empty() && (left < 0 || std::ssize(chosen) == choice.max_chunks)) break;
      chosen.push_back(place);
    }
    return chosen;
  };
  KV_ASSIGN(LoadedChunks loaded,
            load_chunks(store, context.name, model, context.fingerprint, choose, choice.load));

  PosedQuestion posed{std::move(loaded.cache), std::move(ids),
                      static_cast<int>(loaded.chunks.size())};
  std::set<std::string_view> named;
  for (const Chunk& chunk : loaded.chunks) {
    for (const std::string& file : chunk.files) {
      if (named.insert(file).second) posed.files.push_back(file);
    }
  }
  return posed;
}

Sealer sealer_for_turns(const Model& model, const Ruling& ruling) {
  const std::optional<Policy> policy = policy_for_turns(ruling);
  return policy ? policy->sealer(model) : nullptr;
}

Status calibrate_for_turns(const Model& model, const Ruling& ruling, const Progress& progress) {
  if (const std::optional<Policy> policy = policy_for_turns(ruling)) {
    KV_TRY(policy->quantizer(model, progress));
  }
  return {};
}

Status check_fit(const ModelConfig& config, int context_tokens, size_t own_tokens) {
  if (context_tokens + own_tokens <= static_cast<size_t>(config.window)) return {};
  const std::string parts = context_tokens == 0
                                ? fmt::format("its {} tokens", own_tokens)
                                : fmt::format("the question's {} tokens and the context's {}",
                                              own_tokens, context_tokens);
  return fail(ErrorCode::kInvalid, "{}: {} don't fit in the model's window of {}", kTooLong, parts,
              config.window);
}

}  // namespace kvkeep
