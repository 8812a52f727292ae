#include "runtime/text/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <limits>

namespace kvkeep {
namespace {

// PCRE2's \s takes in U+180E. That of Oniguruma, for which the patterns are written, doesn't.
std::string with_unicode_white_space(std::string_view pattern) {
  std::string result;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view two = pattern.substr(at, 2);
    if (two == "\\s" || two == "\\S") {
      result += two == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
      ++at;
    } else {
      result += pattern[at];
    }
  }
  return result;
}

using Visit = std::function<void(std::string_view)>;

// What one thread needs to split texts.
class Splitting {
 public:
  Splitting() {
    KV_CHECK(match_ && limits_);
    // The patterns backtrack over a run of white space once, however long it is.
    pcre2_set_match_limit(limits_.get(), std::numeric_limits<uint32_t>::max());
  }

  void split(std::string_view text, std::span<const std::shared_ptr<pcre2_code>> stages,
             const Visit& visit) {
    if (text.empty()) return;
    if (stages.empty()) return visit(text);
    for (size_t at = 0; at < text.size();) {
      const int found =
          pcre2_jit_match(stages[0].get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                          at, /*options=*/0, match_.get(), limits_.get());
      if (found == PCRE2_ERROR_NOMATCH) return split(text.substr(at), stages.subspan(1), visit);
      KV_CHECK(found > 0);
      const size_t begin = bounds_[0];
      const size_t end = bounds_[1];
      if (begin > at) split(text.substr(at, begin - at), stages.subspan(1), visit);
      split(text.substr(begin, end - begin), stages.subspan(1), visit);
      at = end;
    }
  }

 private:
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
  const PCRE2_SIZE* bounds_ = pcre2_get_ovector_pointer(match_.get());
};

}  // namespace

Status WordSplitter::add_stage(std::string_view pattern) {
  const std::string source = with_unicode_white_space(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
      pcre2_code_free);
  if (code) error = pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  if (error != 0) {
    std::array<char, 128> message{};
    pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
    return fail(ErrorCode::kUnsupported, "PCRE2's JIT can't compile the pre-tokenizer: {}",
                message.data());
  }
  stages_.push_back(std::move(code));
  return {};
}

void WordSplitter::split(std::string_view text,
                         const std::function<void(std::string_view)>& visit) const {
  thread_local Splitting splitting;
  splitting.split(text, stages_, visit);
}

}  // namespace kvkeep
