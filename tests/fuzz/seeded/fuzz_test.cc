#include <gtest/gtest.h>
#include <sys/resource.h>

#include <fstream>
#include <random>

#include "runtime/json_value.h"
#include "tests/base/result_testing.h"
#include "tests/fuzz/targets.h"

namespace kvkeep {
namespace {

std::string mutated(std::string input, std::mt19937& random) {
  constexpr std::string_view kPieces[] = {
      "0",   "-1", "1e30", "2147483648", "99999999999999999999", "null", "[]", "{}", "\"\"",
      "\\n", "+",  ",",    "\xFF",       "\xFF\xFF\xFF\x7F"};
  for (int changes = 1 + random() % 2; changes > 0 && !input.empty(); --changes) {
    // The structure is mostly near the start.
    const size_t at = random() % std::min<size_t>(input.size(), 256 << random() % 8);
    const std::string_view piece = kPieces[random() % std::size(kPieces)];
    const size_t digit = std::min(input.find_first_of("0123456789", at), input.size());
    switch (random() % 5) {
      case 0:
        input[at] = static_cast<char>(random());
        break;
      case 1:
        input.erase(at, 1 << random() % 8);
        break;
      case 2:
        input.replace(at, piece.size(), piece);
        break;
      case 3:
        input.insert(at, input.substr(random() % input.size(), random() % 32));
        break;
      default:
        input.replace(digit, 1, piece);
    }
  }
  return input;
}

class Parser : public testing::TestWithParam<const FuzzTarget*> {};

TEST_P(Parser, AcceptsItsSeedsAndKeepsItsPromisesOnChangedOnes) {
  const FuzzTarget& target = *GetParam();
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) must(run_fuzz_target(target, seed));
  constexpr int kRounds = 1000;
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < kRounds; ++round) {
    accepted += run_fuzz_target(target, mutated(seeds[round % seeds.size()], random)).ok();
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kRounds);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Parser, testing::ValuesIn(kFuzzTargets),
                         [](const auto& info) { return std::string(info.param->name); });

std::string repeated(std::string_view piece, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += piece;
  return text;
}

std::string edited(const FuzzTarget& target, int seed, std::string_view from, std::string_view to) {
  std::string input = target.seeds().at(seed);
  return input.replace(input.find(from), from.size(), to);
}

// Caps the memory that this process may still ask for, while it lives.
class MemoryCap {
 public:
  explicit MemoryCap(size_t bytes) {
    getrlimit(RLIMIT_AS, &old_);
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit capped{pages * getpagesize() + bytes, old_.rlim_max};
    setrlimit(RLIMIT_AS, &capped);
  }
  MemoryCap(const MemoryCap&) = delete;
  ~MemoryCap() { setrlimit(RLIMIT_AS, &old_); }

 private:
  rlimit old_{};
};

TEST(Limits, InputBeyondThemIsRefusedInLittleMemory) {
  const std::string spaces(kMaxJsonBytes, ' ');
  const struct {
    const FuzzTarget& target;
    std::string input;
    std::string_view words;
  } cases[] = {
      {kModelTarget, spaces + "{}", "over 16 MiB"},
      {kModelTarget, edited(kModelTarget, 0, "{\"__meta", spaces + "{\"__meta"), "claims a header"},
      {kModelTarget, edited(kModelTarget, 0, "layers\":1", "layers\":1025"), "1 to 1024"},
      {kModelTarget, edited(kModelTarget, 0, "size\":2", "size\":4194304"), "calls for"},
      {kTokenizerTarget, join_parts({"", repeated(spaces, 4) + "{}"}), "over 64 MiB"},
      {kTokenizerTarget,
       edited(kTokenizerTarget, 2, "{\"type\":\"Dig",
              repeated("{\"type\":\"Digits\"},", 100'000) + "{\"type\":\"Dig"),
       "step beyond 16"},
      {kTokenizerTarget, edited(kTokenizerTarget, 2, "[5]", "[5" + repeated(",5", 64) + "]"),
       "template"},
      {kTokenizerTarget, "e" + repeated("\u0301", 100'000), "combining marks"},
      {kPolicyTarget, repeated("quant:k4v4+", 10'000), "policy"},
      {kContextTarget, edited(kContextTarget, 0, "tokens\":3", "tokens\":16777216"), "damaged"},
      {kContextTarget, edited(kContextTarget, 0, "segments\":", "segments\":10000000"), "damaged"},
      {kContextTarget, edited(kContextTarget, 0, "index_bytes\":", "index_bytes\":9999999999"),
       "damaged"},
      {kCertificateTarget, spaces + "{}", "over 16 MiB"},
      {kCertificateTarget, repeated("{\"a\":", 100'000) + "1" + repeated("}", 100'000), "deep"},
  };
  for (const auto& [target, input, words] : cases) {
    const MemoryCap cap(size_t{160} << 20);
    const Status status = run_fuzz_target(target, input);
    ASSERT_FALSE(status.ok()) << words;
    EXPECT_TRUE(fails_with(status, status.error().code, words)) << words;
  }
}

}  // namespace
}  // namespace kvkeep
