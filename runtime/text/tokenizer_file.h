// The reader of tokenizer.json.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/result.h"
#include "runtime/text/merges.h"
#include "runtime/text/vocabulary.h"
#include "runtime/text/word_splitter.h"

namespace kvkeep {

enum class TokenKind : uint8_t {
  kText,
  kAdded,    // Markup that is shown when decoded, such as "<think>".
  kSpecial,  // Markup that is not.
};

struct TokenizerTables {
  uint32_t serial = 0;  // Tells these tables from all others in the process.
  bool nfc = false;
  WordSplitter splitter;
  Vocabulary vocabulary;
  std::vector<TokenKind> kinds;  // By id.
  std::vector<int32_t> added_ids;
  std::array<int32_t, 256> byte_ids;  // kNoToken for a byte that the vocabulary lacks.
  Merges merges;                      // None of them makes markup.
  bool ignore_merges = false;         // A word that is a token needs no merges.
  std::vector<int32_t> before_prompt;
  std::vector<int32_t> after_prompt;
};

Result<TokenizerTables> read_tokenizer_file(const std::filesystem::path& path);

}  // namespace kvkeep
