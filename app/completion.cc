#include "app/completion.h"

#include <algorithm>
#include <utility>

namespace kvkeep {

GenerateOptions Transcript::attach(GenerateOptions options) {
  options.max_tokens = settings_.max_tokens;
  options.sampling = settings_.sampling;
  options.on_token = [this](int32_t id) {
    if (!first_token_seconds_) first_token_seconds_ = settings_.since.seconds();
    return add(decoder_.push(id), false);
  };
  options.has_stop_text = [this] { return stopped_; };
  return options;
}

Status Transcript::add(std::string_view piece, bool is_last) {
  text_ += piece;
  size_t stop = text_.npos;
  for (const std::string& text : settings_.stop_texts) {
    stop = std::min(stop, text_.find(text, sent_));
  }
  stopped_ = stop != text_.npos;
  if (stopped_) text_.resize(stop);

  const auto may_begin_stop = [&](size_t place) {
    return std::ranges::any_of(settings_.stop_texts, [&](std::string_view text) {
      return text.starts_with(std::string_view(text_).substr(place));
    });
  };
  const size_t first = sent_;
  while (sent_ < text_.size() && (stopped_ || is_last || !may_begin_stop(sent_))) ++sent_;
  if (sent_ == first) return {};
  return settings_.on_text(std::string_view(text_).substr(first, sent_ - first));
}

Result<Completion> Transcript::finish(Generation generation) {
  if (!stopped_) KV_TRY(add(decoder_.finish(), true));
  return Completion{std::move(generation.ids), std::move(text_), generation.reason,
                    first_token_seconds_.value_or(settings_.since.seconds())};
}

Result<Completion> complete(Forward& forward, KvCache& cache, const Tokenizer& tokenizer,
                            std::span<const int32_t> prompt, GenerateOptions options,
                            const CompletionSettings& settings) {
  Transcript transcript(tokenizer, settings);
  KV_ASSIGN(Generation generation,
            generate(forward, cache, prompt, transcript.attach(std::move(options))));
  return transcript.finish(std::move(generation));
}

}  // namespace kvkeep
