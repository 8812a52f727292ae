// An input is a text, tokenizer.json and tokenizer_config.json.
#include <algorithm>

#include "runtime/text/chat_format.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/unicode.h"
#include "tests/fuzz/targets.h"

namespace kvkeep {
namespace {

constexpr std::string_view kText =
    "The cache isn't 1234 <|im_end|>  \r\n\tcafe\u0301 缓存 ab<s>abab";

std::filesystem::path stock_folder(const char* name) {
  return std::filesystem::path(KVKEEP_SOURCE_DIR "/tests/runtime/text/data") / name;
}

std::vector<std::string> seeds() {
  // Short, so that most changes fall on its structure.
  const std::string small =
      R"({"added_tokens":[{"id":5,"content":"<s>","special":true,"lstrip":false}],)"
      R"("normalizer":{"type":"Sequence","normalizers":[{"type":"NFC"}]},"pre_tokenizer":)"
      R"({"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},)"
      R"({"type":"ByteLevel","add_prefix_space":false}]},"decoder":{"type":"ByteLevel"},)"
      R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},)"
      R"({"Sequence":{}}],"special_tokens":{"s":{"ids":[5]}}},"model":{"ignore_merges":true,)"
      R"("vocab":{"a":0,"b":1,"ab":2,"abab":3,"Ġ":4},"merges":["a b",["ab","ab"]]}})";
  std::vector inputs = {
      std::string(kText), std::string(600, 'e'),
      join_parts({"ab abab<s>", small, R"({"chat_template":"\\n","n":100000000000000000000})"})};
  for (const char* name : {"llama", "qwen"}) {
    inputs.push_back(
        join_parts({std::string(kText), contents_of(stock_folder(name) / "tokenizer.json")}));
  }
  return inputs;
}

// Whether each byte of the text has a token, and normalizing changes nothing.
bool survives(const Tokenizer& tokenizer, std::string_view text) {
  const Result<std::string> normal = to_nfc(text);
  if (!normal.ok() || *normal != text) return false;
  std::array<bool, 256> known{};
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    const std::string_view bytes = tokenizer.bytes_of(id);
    if (bytes.size() == 1) known[static_cast<uint8_t>(bytes[0])] = true;
  }
  return std::ranges::all_of(text, [&](uint8_t byte) { return known[byte]; });
}

Status encode(const Tokenizer& tokenizer, std::string_view text) {
  KV_ASSIGN(const std::vector<int32_t> ids, tokenizer.encode(text));
  StreamDecoder decoder(tokenizer);
  std::string streamed;
  for (const int32_t id : ids) {
    // Text never becomes a special token, which has no bytes.
    KV_CHECK(!tokenizer.bytes_of(id).empty());
    streamed += decoder.push(id);
  }
  streamed += decoder.finish();
  KV_CHECK(is_utf8(streamed) && streamed == tokenizer.decode(ids));
  KV_CHECK(streamed == text || !survives(tokenizer, text));
  const std::vector<int32_t> frame = *tokenizer.encode_prompt("");
  for (const int32_t id : frame) KV_CHECK(id >= 0 && id < tokenizer.size());
  return {};
}

Status run(std::string_view input) {
  static const Tokenizer stock[] = {*Tokenizer::load(stock_folder("llama")),
                                    *Tokenizer::load(stock_folder("qwen"))};
  static const ScratchFolder folder;
  const std::vector<std::string_view> parts = split_parts(input, 3);
  if (parts[1].empty()) {
    for (const Tokenizer& tokenizer : stock) KV_TRY(encode(tokenizer, parts[0]));
    return {};
  }
  rewrite(folder, "tokenizer_config.json", parts[2]);
  static_cast<void>(recognise_chat_format(folder.path()));
  rewrite(folder, "tokenizer.json", parts[1]);
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(folder.path()));
  return encode(tokenizer, parts[0]);
}

}  // namespace

const FuzzTarget kTokenizerTarget{"tokenizer", seeds, run};

}  // namespace kvkeep
