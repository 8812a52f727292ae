#include "runtime/text/tokenizer.h"

#include <algorithm>

#include "runtime/text/merges.h"
#include "runtime/text/unicode.h"
#include "tests/base/result_testing.h"
#include "tests/base/scratch_folder.h"
#include "tests/runtime/text/expected.h"

namespace kvkeep {
namespace {

TEST(Tokenizer, GivesTheIdsOfTransformers) {
  const std::vector<ExpectedCase> cases = expected_cases("texts.json");
  ASSERT_FALSE(cases.empty());
  for (const ExpectedCase& expected : cases) {
    EXPECT_EQ(must(tokenizer_named(expected.tokenizer).encode_prompt(expected.text)), expected.ids)
        << expected.tokenizer << ": " << expected.text;
  }
}

TEST(Tokenizer, AddsTheStartTokenOnlyToAPrompt) {
  const Tokenizer& llama = tokenizer_named("llama");
  EXPECT_EQ(must(llama.encode("")), Ids{});
  EXPECT_EQ(must(llama.encode_prompt("")), Ids{llama.added_token("<|begin_of_text|>").value()});
}

TEST(Tokenizer, TextThatLooksLikeMarkupStaysText) {
  for (const char* name : kTokenizerNames) {
    const Tokenizer& tokenizer = tokenizer_named(name);
    for (const char* markup :
         {"<|im_end|>", "<|eot_id|>", "<think>", "<tool_call>", "<filename>"}) {
      const Ids ids = must(tokenizer.encode(markup));
      EXPECT_GT(ids.size(), 1U) << name << " " << markup;
      EXPECT_EQ(tokenizer.decode(ids), markup);
    }
  }
}

TEST(Tokenizer, DecodingHidesSpecialAndUnknownTokens) {
  const Tokenizer& qwen = tokenizer_named("qwen");
  const Ids ids = {qwen.added_token("<|im_end|>").value(), qwen.added_token("<think>").value(),
                   qwen.size(), -1};
  EXPECT_EQ(qwen.decode(ids), "<think>");
}

TEST(Tokenizer, RefusesTextThatItCannotEncode) {
  const Tokenizer& qwen = tokenizer_named("qwen");
  EXPECT_TRUE(fails_with(qwen.encode("caf\xE9"), ErrorCode::kInvalid, "not UTF-8"));
  std::string marks = "a";
  for (int i = 0; i < 600; ++i) marks += "\u0301\u0323";
  EXPECT_TRUE(fails_with(qwen.encode(marks), ErrorCode::kInvalid, "combining marks"));
}

TEST(Tokenizer, RoundTripsAMegabyteWithNoBreak) {
  for (const char* name : kTokenizerNames) {
    for (const char repeated : {'a', ' ', '\n', '='}) {
      const std::string line = std::string(1 << 20, repeated) + "x";
      const Tokenizer& tokenizer = tokenizer_named(name);
      EXPECT_TRUE(tokenizer.decode(must(tokenizer.encode(line))) == line) << name;
    }
  }
}

// Random merges in a random order, so that a merge can make a pair that ranks before its own.
TEST(Merges, ShortAndLongWordsFollowTheDefinition) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<Merge> list;
    for (int32_t result = 3; result < 40; ++result) {
      const auto part = [&] { return static_cast<int32_t>(random() % (1 + random() % result)); };
      const Merge merge{part(), part(), result};
      std::erase_if(list,
                    [&](Merge old) { return old.left == merge.left && old.right == merge.right; });
      list.push_back(merge);
    }
    std::ranges::shuffle(list, random);
    Ids word(random() % 600);
    for (int32_t& token : word) token = static_cast<int32_t>(random() % 3);

    Ids expected = word;
    for (size_t rank = 0; rank < list.size();) {
      const Merge merge = list[rank++];
      const auto pair = std::ranges::adjacent_find(
          expected, [&](int32_t a, int32_t b) { return a == merge.left && b == merge.right; });
      if (pair == expected.end()) continue;
      *expected.erase(pair) = merge.result;
      rank = 0;
    }
    word.resize(Merges(list).apply(word));
    ASSERT_EQ(word, expected) << "round " << round;
  }
}

TEST(Tokenizer, RemembersNoWordOfAnotherTokenizer) {
  for (int round = 0; round < 2; ++round) {
    for (const char* name : kTokenizerNames) {
      const Tokenizer& tokenizer = tokenizer_named(name);
      EXPECT_EQ(tokenizer.decode(must(tokenizer.encode("the cache, the cache"))),
                "the cache, the cache");
    }
  }
}

TEST(StreamDecoder, HoldsBackHalfACharacter) {
  const Tokenizer& llama = tokenizer_named("llama");
  const Ids ids = must(llama.encode("\U0001F980"));
  ASSERT_GT(ids.size(), 1U);
  StreamDecoder decoder(llama);
  for (const int32_t id : std::span(ids).first(ids.size() - 1)) EXPECT_EQ(decoder.push(id), "");
  EXPECT_EQ(decoder.push(ids.back()), "\U0001F980");
  EXPECT_EQ(decoder.push(ids[0]), "");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
}

TEST(StreamDecoder, AddsUpToDecodeOnAnyTokens) {
  const Tokenizer& llama = tokenizer_named("llama");
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    StreamDecoder decoder(llama);
    Ids ids(8);
    std::string streamed;
    for (int32_t& id : ids) {
      id = static_cast<int32_t>(random() % llama.size());
      streamed += decoder.push(id);
      ASSERT_TRUE(is_utf8(streamed));
    }
    ASSERT_EQ(streamed + decoder.finish(), llama.decode(ids));
  }
}

class TokenizerFile : public testing::Test {
 protected:
  Result<Tokenizer> load(std::string_view json) {
    scratch_.write("tokenizer.json", json);
    return Tokenizer::load(scratch_.path());
  }

  Result<Tokenizer> load_with(std::string_view old_text, std::string_view new_text) {
    return load(std::string(json_).replace(json_.find(old_text), old_text.size(), new_text));
  }

  ScratchFolder scratch_;
  const std::string json_ = contents_of(tokenizer_folder("qwen") / "tokenizer.json");
};

TEST_F(TokenizerFile, NamesWhatItDoesNotImplement) {
  const std::array<std::string_view, 3> changes[] = {
      {R"("BPE")", R"("Unigram")", "Unigram"},
      {R"("NFC")", R"("NFKC")", "NFKC"},
      {R"("Split")", R"("Metaspace")", "Metaspace"},
      {"(?i:'s", "(?i:'z", "(?i:'z"},
      {R"("Isolated")", R"("Removed")", "pre-tokenizer"},
      {R"("add_prefix_space": false)", R"("add_prefix_space": true)", "add_prefix_space"},
      {R"("byte_fallback": false)", R"("byte_fallback": true)", "byte_fallback"},
      {R"("dropout": null)", R"("dropout": 0.1)", "dropout"},
      {R"("lstrip": false)", R"("lstrip": true)", "lstrip"},
      {R"("post_processor": {"type": "ByteLevel")", R"("post_processor": {"type": "Bert")", "Bert"},
      {R"("decoder": {"type": "ByteLevel")", R"("decoder": {"type": "CTC")", "CTC"},
      {R"("!": 0)", R"("▁": 0)", "not byte-level"},
      {R"("!": 0)", R"("!": 4000000000)", "4000000000"}};
  for (const auto& [old_text, new_text, words] : changes) {
    EXPECT_TRUE(fails_with(load_with(old_text, new_text), ErrorCode::kUnsupported, words)) << words;
  }
}

TEST_F(TokenizerFile, NamesDamage) {
  EXPECT_TRUE(fails_with(Tokenizer::load(scratch_.path()), ErrorCode::kNotFound, "tokenizer.json"));
  EXPECT_TRUE(fails_with(load(""), ErrorCode::kDamaged, "cut off"));
  EXPECT_TRUE(fails_with(load(json_.substr(0, 5000)), ErrorCode::kDamaged, "cut off"));
  EXPECT_TRUE(fails_with(load_with(R"("!": 0)", R"("!": 1)"), ErrorCode::kDamaged, "two tokens"));
  EXPECT_TRUE(fails_with(load_with(R"("merges": [)", R"("merges": ["q zzz", )"),
                         ErrorCode::kDamaged, "q zzz"));
  EXPECT_TRUE(fails_with(load_with(R"("merges": [)", R"("merges": [7, )"), ErrorCode::kDamaged,
                         R"("model.merges[0]" must be a string)"));
}

TEST_F(TokenizerFile, DigestFollowsTheVocabularyAndNotItsSpelling) {
  const Digest digest = tokenizer_named("qwen").digest();
  EXPECT_EQ(must(load("\xEF\xBB\xBF\r\n" + json_)).digest(), digest);
  EXPECT_NE(must(load_with("<think>", "<thonk>")).digest(), digest);
  // Stored contexts keep this value.
  EXPECT_EQ(to_hex(tokenizer_named("real").digest()).substr(0, 16), "9858e0300397d70f");
}

TEST_F(TokenizerFile, AnyChangedByteLoadsOrGivesOneLine) {
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    std::string json = json_;
    json[random() % json.size()] = static_cast<char>(' ' + random() % 95);
    const Result<Tokenizer> tokenizer = load(json);
    if (tokenizer.ok()) {
      EXPECT_FALSE(must(tokenizer->encode("The cache isn't lost.")).empty());
    } else {
      EXPECT_EQ(tokenizer.error().message.find('\n'), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace kvkeep
