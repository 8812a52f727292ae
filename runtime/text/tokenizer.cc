#include "runtime/text/tokenizer.h"

#include <atomic>
#include <functional>
#include <utility>

#include "runtime/text/tokenizer_file.h"
#include "runtime/text/unicode.h"
#include "runtime/text/word_cache.h"

namespace kvkeep {
namespace {

constexpr size_t kMaxTextBytes = size_t{512} << 20;  // Offsets stay 32-bit after NFC triples it.

// A byte with no token is dropped, as the tokenizers library drops it.
void append_byte(const TokenizerTables& tables, char byte, std::vector<int32_t>& ids) {
  const int32_t id = tables.byte_ids[static_cast<uint8_t>(byte)];
  if (id != kNoToken) ids.push_back(id);
}

void append_word(const TokenizerTables& tables, std::string_view word, std::vector<int32_t>& ids) {
  if (tables.ignore_merges) {
    const int32_t id = tables.vocabulary.find(word);
    if (id != kNoToken && tables.kinds[id] == TokenKind::kText) return ids.push_back(id);
  }
  const size_t first = ids.size();
  for (const char byte : word) append_byte(tables, byte, ids);
  ids.resize(first + tables.merges.apply(std::span(ids).subspan(first)));
}

}  // namespace

Result<Tokenizer> Tokenizer::load(const std::filesystem::path& model_folder) {
  KV_ASSIGN(TokenizerTables tables, read_tokenizer_file(model_folder / "tokenizer.json"));
  static std::atomic<uint32_t> loaded = 0;
  tables.serial = ++loaded;
  return Tokenizer(std::make_shared<TokenizerTables>(std::move(tables)));
}

Result<std::vector<int32_t>> Tokenizer::encode(std::string_view text) const {
  if (text.size() > kMaxTextBytes) {
    return fail(ErrorCode::kExhausted, "the text is over {} MiB", kMaxTextBytes >> 20);
  }
  if (!is_utf8(text)) return fail(ErrorCode::kInvalid, "the text is not UTF-8");
  std::string normal;
  if (tables_->nfc) {
    KV_ASSIGN(normal, to_nfc(text));
    text = normal;
  }
  thread_local WordCache cache;
  std::vector<int32_t> ids;
  ids.reserve(text.size() / 3 + 8);
  const auto append = [&](std::string_view word) {
    if (word.size() == 1) return append_byte(*tables_, word[0], ids);
    cache.append(tables_->serial, word, ids, [&] { append_word(*tables_, word, ids); });
  };
  tables_->splitter.split(text, std::cref(append));
  return ids;
}

Result<std::vector<int32_t>> Tokenizer::encode_prompt(std::string_view text) const {
  KV_ASSIGN(std::vector<int32_t> ids, encode(text));
  ids.insert(ids.begin(), tables_->before_prompt.begin(), tables_->before_prompt.end());
  ids.insert(ids.end(), tables_->after_prompt.begin(), tables_->after_prompt.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) bytes += bytes_of(id);
  return replace_invalid_utf8(bytes);
}

std::string_view Tokenizer::bytes_of(int32_t id) const {
  if (id < 0 || id >= size() || tables_->kinds[id] == TokenKind::kSpecial) return {};
  return tables_->vocabulary.bytes_of(id);
}

std::optional<int32_t> Tokenizer::added_token(std::string_view content) const {
  for (const int32_t id : tables_->added_ids) {
    if (tables_->vocabulary.bytes_of(id) == content) return id;
  }
  return std::nullopt;
}

int32_t Tokenizer::size() const { return tables_->vocabulary.size(); }

Digest Tokenizer::digest() const { return tables_->vocabulary.digest(); }

std::string StreamDecoder::push(int32_t id) {
  pending_ += tokenizer_.bytes_of(id);
  const size_t length = whole_characters_length(pending_);
  std::string text = replace_invalid_utf8(std::string_view(pending_).substr(0, length));
  pending_.erase(0, length);
  return text;
}

std::string StreamDecoder::finish() { return replace_invalid_utf8(std::exchange(pending_, {})); }

}  // namespace kvkeep
