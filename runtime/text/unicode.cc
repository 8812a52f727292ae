#include "runtime/text/unicode.h"

#include <simdjson.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

namespace kvkeep {
namespace {

constexpr int kMaxCombiningMarks = 1000;

const uint8_t* units(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

icu::StringPiece piece(std::string_view text) {
  return {text.data(), static_cast<int32_t>(text.size())};
}

bool is_space(UChar32 character) {
  return (character <= ' ' || character > '~') && u_isspace(character);
}

bool has_endless_marks(std::string_view text, const icu::Normalizer2& nfc) {
  int run = 0;
  for (size_t at = 0; at < text.size();) {
    UChar32 character = 0;
    U8_NEXT_UNSAFE(units(text), at, character);
    run = character < 0x80 || nfc.hasBoundaryBefore(character) ? 0 : run + 1;
    if (run > kMaxCombiningMarks) return true;
  }
  return false;
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  return bytes.empty() || simdjson::validate_utf8(bytes.data(), bytes.size());
}

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  return icu::UnicodeString::fromUTF8(piece(bytes)).toUTF8String(text);
}

size_t whole_characters_length(std::string_view bytes) {
  auto length = static_cast<int32_t>(bytes.size());
  U8_TRUNCATE_IF_INCOMPLETE(units(bytes), 0, length);
  return length;
}

Result<std::string> to_nfc(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  KV_CHECK(U_SUCCESS(status));
  if (has_endless_marks(text, *nfc)) {
    return fail(ErrorCode::kInvalid, "the text has more than {} combining marks in a row",
                kMaxCombiningMarks);
  }
  std::string normal;
  icu::StringByteSink<std::string> sink(&normal, static_cast<int32_t>(text.size()));
  nfc->normalizeUTF8(0, piece(text), sink, nullptr, status);
  KV_CHECK(U_SUCCESS(status));
  return normal;
}

std::string_view trim_start(std::string_view text) {
  while (!text.empty()) {
    size_t next = 0;
    UChar32 character = 0;
    U8_NEXT_UNSAFE(units(text), next, character);
    if (!is_space(character)) break;
    text.remove_prefix(next);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty()) {
    size_t previous = text.size();
    UChar32 character = 0;
    U8_PREV_UNSAFE(units(text), previous, character);
    if (!is_space(character)) break;
    text = text.substr(0, previous);
  }
  return text;
}

}  // namespace kvkeep
