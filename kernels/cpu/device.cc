#include "kernels/cpu/device.h"

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/simd_device.h"

namespace kvkeep::cpu {
namespace {

struct Compiled {
  Target target;
  std::unique_ptr<Device> (*make)(int threads);
  void (*subtract_product)(const DenseUpdate& update);
  void (*expand)(const Expansion& expansion);
  float (*descend)(const Descent& descent);
};

template <Target... targets>
constexpr std::array kTable{Compiled{targets, make_simd_device<targets>,
                                     simd_subtract_product<targets>, simd_expand<targets>,
                                     simd_descend<targets>}...};
constexpr const auto& kCompiled = kTable<KV_COMPILED_TARGETS>;

// Highway's own detection ties VNNI to extensions that Cascade Lake lacks, and knows nothing of
// BF16 or of Arm's dot product. The compiler's also checks that the system saves the registers.
bool runs(Target target) {
  switch (target) {
#if defined(__x86_64__)
    case Target::kAvx512Bf16:
      return runs(Target::kAvx512Vnni) && __builtin_cpu_supports("avx512bf16");
    case Target::kAvx512Vnni:
      return runs(Target::kAvx512) && __builtin_cpu_supports("avx512vnni");
    case Target::kAvx512:
      return runs(Target::kAvx2) && __builtin_cpu_supports("avx512f") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512bw");
    case Target::kAvx2:  // Whatever has these has F16C too.
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
             __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#elif defined(__aarch64__)
    case Target::kNeonDot:
      return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
    case Target::kNeon:
      return true;
#endif
    default:
      return target == Target::kPortable;
  }
}

const Compiled& compiled_for(Target target) {
  const auto* compiled = std::ranges::find(kCompiled, target, &Compiled::target);
  KV_CHECK(compiled != kCompiled.end() && runs(target));
  return *compiled;
}

const Compiled& fastest() {
  static const auto* compiled = std::ranges::find_if(kCompiled, runs, &Compiled::target);
  return *compiled;
}

}  // namespace

std::string_view target_name(Target target) {
  constexpr std::array kNames{"avx512_bf16", "avx512_vnni", "avx512",  "avx2",
                              "neon_dot",    "neon",        "portable"};
  return kNames.at(static_cast<size_t>(target));
}

std::vector<Target> supported_targets() {
  std::vector<Target> targets;
  for (const Compiled& compiled : kCompiled) {
    if (runs(compiled.target)) targets.push_back(compiled.target);
  }
  return targets;
}

std::unique_ptr<Device> make_device(int threads) {
  const std::vector<Target> targets = supported_targets();
  KV_CHECK(!targets.empty());
  return make_device(threads, targets.front());
}

std::unique_ptr<Device> make_device(int threads, Target target) {
  return compiled_for(target).make(threads);
}

void subtract_product(const DenseUpdate& update) { fastest().subtract_product(update); }

void expand(const Expansion& expansion) { fastest().expand(expansion); }
void expand(const Expansion& expansion, Target target) { compiled_for(target).expand(expansion); }

float descend(const Descent& descent) { return fastest().descend(descent); }

}  // namespace kvkeep::cpu
