// The bodies of the fuzz targets, which libFuzzer and the seeded tests share.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "tests/base/scratch_folder.h"

namespace kvkeep {

struct FuzzTarget {
  std::string_view name;
  // Inputs that `run` accepts.
  std::vector<std::string> (*seeds)();
  // Gives the parser's verdict on any bytes. Aborts if what was accepted breaks a promise.
  Status (*run)(std::string_view input);
};

extern const FuzzTarget kModelTarget;
extern const FuzzTarget kTokenizerTarget;
extern const FuzzTarget kPolicyTarget;
extern const FuzzTarget kContextTarget;
extern const FuzzTarget kCertificateTarget;

inline constexpr const FuzzTarget* kFuzzTargets[] = {
    &kModelTarget, &kTokenizerTarget, &kPolicyTarget, &kContextTarget, &kCertificateTarget};

// Runs the target, and aborts unless an error is one line.
Status run_fuzz_target(const FuzzTarget& target, std::string_view input);

// As folder.write(), but makes a new file: ext4 waits for the disk when one is truncated.
std::filesystem::path rewrite(const ScratchFolder& folder, std::string_view name,
                              std::string_view bytes);

// An input that stands for several files has them one after another, with a mark between.
std::string join_parts(const std::vector<std::string>& parts);
// With empty ones at the end, to make at least `least`.
std::vector<std::string_view> split_parts(std::string_view input, size_t least);

}  // namespace kvkeep
