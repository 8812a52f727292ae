#include "compress/study.h"

#include <utility>

#include "compress/compact/notes.h"

namespace kvkeep {
namespace {

auto encoder(const Tokenizer& tokenizer) {
  return [tokenizer](std::string_view text) { return tokenizer.encode(text); };
}

auto decoder(const Tokenizer& tokenizer) {
  return [tokenizer](std::span<const int32_t> ids) { return tokenizer.decode(ids); };
}

}  // namespace

Prompts chat_prompts(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  return {.ask = [chat](std::string_view request) { return chat.encode_question(request); },
          .decode = decoder(tokenizer),
          .encode = encoder(tokenizer),
          .stop_ids = {chat.end_of_turn()}};
}

Prompts plain_prompts(const Tokenizer& tokenizer) {
  const auto ask = [tokenizer](std::string_view request) {
    return tokenizer.encode(fmt::format("\n\n{}\n\n", request));
  };
  return {.ask = ask, .decode = decoder(tokenizer), .encode = encoder(tokenizer)};
}

Study::Study(Forward& forward, std::vector<int32_t> ids, int exact_tokens, Prompts prompts,
             int threads)
    : forward_(&forward),
      ids_(std::move(ids)),
      exact_tokens_(exact_tokens),
      prompts_(std::move(prompts)),
      threads_(threads),
      notes_(std::make_shared<Notes>()) {
  KV_CHECK(exact_tokens >= 0 && exact_tokens <= std::ssize(ids_) && threads > 0);
}

void Study::keep_samples() { notes_->sample_room = size_t{2} << 30; }

void Study::foresee(std::vector<double> keeps) { notes_->foreseen = std::move(keeps); }

}  // namespace kvkeep
