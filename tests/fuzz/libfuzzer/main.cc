// libFuzzer's entry points. The command is `fuzz --TARGET CORPUS [libFuzzer's flags]`.
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.h"

namespace {

const kvkeep::FuzzTarget* chosen = nullptr;

}  // namespace

// Adds the target's seeds to the corpus. libFuzzer itself ignores a flag that starts with "--".
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  KV_CHECK(*count >= 3);
  for (const kvkeep::FuzzTarget* target : kvkeep::kFuzzTargets) {
    if ((*arguments)[1] == fmt::format("--{}", target->name)) chosen = target;
  }
  KV_CHECK(chosen != nullptr);
  const std::filesystem::path corpus = (*arguments)[2];
  if (!is_directory(corpus)) return 0;  // One input, to reproduce a finding.
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream(corpus / fmt::format("seed-{}", ++number)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static_cast<void>(run_fuzz_target(*chosen, {reinterpret_cast<const char*>(data), size}));
  return 0;
}
