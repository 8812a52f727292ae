// A conversation about a named context, as a cache and the tokens that follow it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "app/chat.h"
#include "app/enforcement.h"
#include "compress/chunked.h"

namespace kvkeep {

// Whether the text is nothing but white space.
bool is_blank(std::string_view text);

// The tokens of `turns` after a whole context. That ends within the first user's turn, so system
// messages before that turn join its text. Fails with kInvalid unless the other turns begin and end
// with the user's, or if the last is blank.
Result<std::vector<int32_t>> encode_turns(const Chat& chat, std::span<const Message> turns);

// The most tokens that a conversation should have, so as to leave room for its answer.
int room_for_turns(const ModelConfig& config, const ContextSummary& context, int max_tokens);

struct PosedQuestion {
  KvCache cache;
  std::vector<int32_t> ids;
  // Of a context in chunks: how many are in the cache, and their files, the best first.
  int chunks = 0;
  std::vector<std::string> files;
};

struct ChunkChoice {
  int max_tokens = 0;  // Of the answer.
  int max_chunks = 0;  // 0: as many as fit.
  ChunkLoader load;
};

// Loads the chunks that suit the last questions best.
Result<PosedQuestion> pose_to_chunks(Store& store, const Model& model, const Chat& chat,
                                     const ContextSummary& context, std::span<const Message> turns,
                                     const ChunkChoice& choice);

// Keeps the turns and the answer as small as the context, tile by tile. Empty if its policy doesn't
// quantize, or under a certificate, which measured exact questions.
Sealer sealer_for_turns(const Model& model, const Ruling& ruling);

// Reads or makes any calibration that this sealer would otherwise ask for in mid-answer.
Status calibrate_for_turns(const Model& model, const Ruling& ruling, const Progress& progress);

// Fails with kInvalid, in a message that starts with kTooLong, unless it fits the model's window.
inline constexpr std::string_view kTooLong = "the prompt is too long";
Status check_fit(const ModelConfig& config, int context_tokens, size_t own_tokens);

}  // namespace kvkeep
