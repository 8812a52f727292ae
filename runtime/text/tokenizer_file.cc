#include "runtime/text/tokenizer_file.h"

#include <algorithm>

#include "runtime/json_value.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

// Several times what any published tokenizer needs.
constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr size_t kMaxSteps = 16;
constexpr size_t kMaxTokensAroundPrompt = 64;

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Only these are known to mean the same to PCRE2, and to take linear time.
constexpr std::array<std::string_view, 2> kSplitPatterns = {
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

// One line, of a length that fits a message.
std::string brief(const JsonValue& value) {
  constexpr size_t kMaxLength = 160;
  const std::string text = value.json();
  return text.size() > kMaxLength ? replace_invalid_utf8(text.substr(0, kMaxLength)) + "..." : text;
}

// All that follows leaves its first error in the document's status.
void unsupported(std::string_view what, const JsonValue& value) {
  value.report(
      fail(ErrorCode::kUnsupported, "unsupported tokenizer: its {} is {}", what, brief(value)));
}

// Visits a part of the pipeline, which is absent, one step or a Sequence.
void for_each_step(const JsonValue& part, std::string_view list_key,
                   const std::function<void(const JsonValue&)>& visit) {
  if (!part.present()) return;
  if (part["type"].text_view() != "Sequence") return visit(part);
  size_t steps = 0;
  part[list_key].for_each_item([&](const JsonValue& step) {
    if (++steps > kMaxSteps) return unsupported(fmt::format("step beyond {}", kMaxSteps), step);
    visit(step);
  });
}

int32_t read_id(const JsonValue& value) {
  const int64_t id = value.integer(INT64_MIN, INT64_MAX);
  constexpr int32_t kLimit = (1 << Vocabulary::kIdBits) - 1;
  if (id >= 0 && id < kLimit) return static_cast<int32_t>(id);
  value.report(fail(ErrorCode::kUnsupported, "token id {} is outside 0 to {}", id, kLimit - 1));
  return 0;
}

void check_model(const JsonValue& model) {
  if (model["type"].text_or("BPE") != "BPE") unsupported("model type", model["type"]);
  for (const char* key : {"byte_fallback", "dropout", "unk_token", "continuing_subword_prefix",
                          "end_of_word_suffix"}) {
    const std::string value = model[key].json();
    const bool off = value == "null" || value == "false" || value == "0.0" || value == R"("")";
    if (!off) unsupported(key, model[key]);
  }
}

void read_normalizer(const JsonValue& normalizer, TokenizerTables& tables) {
  for_each_step(normalizer, "normalizers", [&](const JsonValue& step) {
    if (step["type"].text_view() != "NFC") unsupported("normalizer", step);
    tables.nfc = true;
  });
}

bool is_known_split(const JsonValue& step) {
  return std::ranges::count(kSplitPatterns, step["pattern"]["Regex"].text_or("")) != 0 &&
         step["behavior"].text_view() == "Isolated" && !step["invert"].flag_or(false);
}

void read_pre_tokenizer(const JsonValue& pre_tokenizer, WordSplitter& splitter) {
  const auto add_stage = [&](std::string_view pattern) {
    const Status status = splitter.add_stage(pattern);
    if (!status.ok()) pre_tokenizer.report(status.error());
  };
  bool byte_level = false;
  for_each_step(pre_tokenizer, "pretokenizers", [&](const JsonValue& step) {
    const std::string_view type = step["type"].text_view();
    if (byte_level) return unsupported("pre-tokenizer after ByteLevel", step);
    if (type == "ByteLevel" && !step["add_prefix_space"].flag_or(true)) {
      byte_level = true;
      if (step["use_regex"].flag_or(true)) add_stage(kGpt2Pattern);
    } else if (type == "Digits") {
      add_stage(step["individual_digits"].flag_or(false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split" && is_known_split(step)) {
      add_stage(step["pattern"]["Regex"].text_view());
    } else {
      unsupported("pre-tokenizer", step);
    }
  });
  if (!byte_level) unsupported("pre-tokenizer, which lacks ByteLevel,", pre_tokenizer);
}

void read_template(const JsonValue& step, TokenizerTables& tables) {
  const JsonValue pieces = step["single"];
  const JsonValue special_tokens = step["special_tokens"];
  size_t texts = 0;
  size_t others = 0;
  pieces.for_each_item([&](const JsonValue& piece) {
    if (piece["Sequence"].present()) return void(++texts);
    const JsonValue token = special_tokens[piece["SpecialToken"]["id"].text_view()];
    const std::vector<int64_t> ids = token["ids"].integers(0, INT32_MAX);
    others += std::max<size_t>(ids.size(), 1);
    if (others > kMaxTokensAroundPrompt) return unsupported("post-processor's template", pieces);
    for (const int64_t id : ids) {
      if (id >= tables.vocabulary.size()) return unsupported("post-processor's token", token);
      (texts == 0 ? tables.before_prompt : tables.after_prompt).push_back(id);
    }
  });
  if (texts != 1) unsupported("post-processor's template", pieces);
}

void read_post_processor(const JsonValue& post_processor, TokenizerTables& tables) {
  bool has_template = false;
  for_each_step(post_processor, "processors", [&](const JsonValue& step) {
    const std::string_view type = step["type"].text_view();
    if (type == "ByteLevel") return;  // It changes only offsets.
    if (type != "TemplateProcessing" || std::exchange(has_template, true)) {
      return unsupported("post-processor", step);
    }
    read_template(step, tables);
  });
}

// The file spells each byte as a printable character: itself if it is one, otherwise the next
// unused one from U+0100 on.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 0x144> bytes{};
  bytes.fill(-1);
  int stand_in = 0x100;
  for (int16_t byte = 0; byte < 0x100; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : stand_in++] = byte;
  }
  return bytes;
}();

// Writes the bytes that valid UTF-8 `spelling` stands for to `out`, which has room for as many as
// the spelling has, and returns them. Empty if it has a character outside the alphabet.
std::string_view unspell(std::string_view spelling, char* out) {
  size_t length = 0;
  for (size_t at = 0; at < spelling.size(); ++at) {
    size_t character = static_cast<uint8_t>(spelling[at]);
    if (character >= 0x80) character = (character & 0x3F) << 6 | (spelling[++at] & 0x3F);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return {};
    out[length++] = static_cast<char>(kByteOfCharacter[character]);
  }
  return {out, length};
}

void read_vocabulary(const JsonValue& file, TokenizerTables& tables) {
  const JsonValue spellings = file["model"]["vocab"];
  size_t count = 0;
  size_t spelled_bytes = 0;
  spellings.for_each_member([&](std::string_view spelling, const JsonValue&) {
    ++count;
    spelled_bytes += spelling.size();
  });
  std::vector<std::string_view> tokens;
  tokens.reserve(count);
  const auto make_room = [&](size_t id) {
    if (id < tokens.size()) return;
    tokens.resize(id + 1);
    tables.kinds.resize(id + 1, TokenKind::kText);
  };

  file["added_tokens"].for_each_item([&](const JsonValue& added) {
    const std::string_view content = added["content"].text_view();
    const bool special = added["special"].flag_or(false);
    // These would be words of users' text, or would change the text beside them.
    if (content.size() < 2 || (added["normalized"].flag_or(false) && !special) ||
        added["lstrip"].flag_or(false) || added["rstrip"].flag_or(false) ||
        added["single_word"].flag_or(false)) {
      return unsupported("added token", added);
    }
    const int32_t id = read_id(added["id"]);
    make_room(id);
    tokens[id] = content;
    tables.kinds[id] = special ? TokenKind::kSpecial : TokenKind::kAdded;
    tables.added_ids.push_back(id);
  });

  std::string bytes(spelled_bytes, '\0');
  char* unused = bytes.data();
  spellings.for_each_member([&](std::string_view spelling, const JsonValue& value) {
    const int32_t id = read_id(value);
    make_room(id);
    if (tables.kinds[id] != TokenKind::kText && tokens[id] == spelling) return;
    if (!tokens[id].empty())
      file.report(fail(ErrorCode::kDamaged, "two tokens have the id {}", id));
    tokens[id] = unspell(spelling, unused);
    if (tokens[id].empty()) {
      file.report(
          fail(ErrorCode::kUnsupported, "unsupported tokenizer: token {} is not byte-level", id));
    }
    unused += tokens[id].size();
  });
  if (unused == bytes.data()) file.report(fail(ErrorCode::kDamaged, "the vocabulary is empty"));

  tables.vocabulary = Vocabulary(tokens);
  for (int byte = 0; byte < 256; ++byte) {
    tables.byte_ids[byte] = tables.vocabulary.find(std::string(1, static_cast<char>(byte)));
  }
}

// A merge is "left right" in older files, and ["left", "right"] in newer ones.
std::array<std::string_view, 2> halves_of(const JsonValue& merge) {
  if (merge.is_list()) {
    std::array<std::string_view, 2> halves;
    size_t count = 0;
    merge.for_each_item([&](const JsonValue& half) { halves[count++ % 2] = half.text_view(); });
    return count == 2 ? halves : std::array<std::string_view, 2>();
  }
  const std::string_view both = merge.text_view();
  const size_t space = both.find(' ');
  return {both.substr(0, space), space == both.npos ? "" : both.substr(space + 1)};
}

void read_merges(const JsonValue& list, TokenizerTables& tables) {
  if (!list.is_list()) list.report(fail(ErrorCode::kDamaged, "it has no list of merges"));
  std::vector<Merge> merges;
  merges.reserve(tables.vocabulary.size());
  std::string bytes;
  list.for_each_item([&](const JsonValue& entry) {
    if (merges.size() + 1 == size_t{1} << Merges::kRankBits) {
      return unsupported(fmt::format("merge beyond {}", merges.size()), entry);
    }
    const auto [left_spelling, right_spelling] = halves_of(entry);
    bytes.resize(std::max(bytes.size(), left_spelling.size() + right_spelling.size()));
    const std::string_view left = unspell(left_spelling, bytes.data());
    const std::string_view right = unspell(right_spelling, bytes.data() + left.size());
    const Merge merge{tables.vocabulary.find(left), tables.vocabulary.find(right),
                      tables.vocabulary.find({bytes.data(), left.size() + right.size()})};
    if (merge.left == kNoToken || merge.right == kNoToken || merge.result == kNoToken) {
      return list.report(fail(ErrorCode::kDamaged,
                              "the merge {} needs a token that the vocabulary lacks",
                              brief(entry)));
    }
    if (tables.kinds[merge.result] == TokenKind::kText) merges.push_back(merge);
  });
  tables.merges = Merges(merges);
}

}  // namespace

// `truncation` and `padding` are not read: transformers too sets them afresh for each call.
Result<TokenizerTables> read_tokenizer_file(const std::filesystem::path& path) {
  KV_ASSIGN(const JsonValue file, JsonValue::read(path, ErrorCode::kDamaged, kMaxFileBytes));
  TokenizerTables tables;
  check_model(file["model"]);
  tables.ignore_merges = file["model"]["ignore_merges"].flag_or(false);
  read_normalizer(file["normalizer"], tables);
  read_pre_tokenizer(file["pre_tokenizer"], tables.splitter);
  if (file["decoder"]["type"].text_or("") != "ByteLevel") unsupported("decoder", file["decoder"]);
  read_vocabulary(file, tables);
  read_merges(file["model"]["merges"], tables);
  read_post_processor(file["post_processor"], tables);
  if (const Status status = file.status(); !status.ok())
    return status.error().within(path.string());
  return tables;
}

}  // namespace kvkeep
