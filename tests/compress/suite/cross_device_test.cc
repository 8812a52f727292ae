#include <cmath>

#include "compress/context.h"
#include "compress/policy.h"
#include "compress/quant/calibrate.h"
#include "compress/quant/model_calibration.h"
#include "kernels/cpu/device.h"
#include "kvstore/folder_store.h"
#include "tests/base/result_testing.h"
#include "tests/compress/byte_prompts.h"
#include "tests/kernels/suite/device_test.h"
#include "tests/runtime/support/logits.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {
namespace {

void check_moves(const Model& maker, const Model& reader, std::string_view policy) {
  SCOPED_TRACE(policy);
  const ScratchFolder folder;
  const auto store = must(open_folder_store(folder.path()));
  const Ids ids = random_ids(200, 1);
  const Ids question = random_ids(5, 2);
  Forward making(maker);
  KvCache cache(maker);
  feed(making, cache, ids);
  must(must(Policy::parse(policy)).apply(maker, cache));
  must(save_context(*store, {.name = "docs"}, {ids}, cache));

  Forward reading(reader);
  LoadedContext loaded = must(load_context(*store, "docs", reader, {}));
  EXPECT_EQ(loaded.cache.bytes(), cache.bytes());
  const std::vector<float> expected = feed(making, cache, question);
  // The CPU rounds the vectors that meet narrow codes to a byte.
  constexpr float kTolerance = 2 * kRounding;
  EXPECT_LT(largest_difference(feed(reading, loaded.cache, question), expected), kTolerance);
  KvCache empty(reader);
  EXPECT_GT(largest_difference(feed(reading, empty, question), expected), 5 * kTolerance);
}

TEST_P(DeviceTest, AContextMadeHereLoadsOnTheCpuAndTheOtherWayRound) {
  const TinyModel files("qwen3", DataType::kF32);
  const auto cpu = cpu::make_device(1);
  Model here = files.load(device());
  Model on_cpu = files.load(*cpu);
  const std::string calibration = encode_calibration(
      on_cpu.config.heads.head_size, {}, must(calibrate(on_cpu, {random_ids(512, 3)}, 1)));
  for (Model* model : {&here, &on_cpu}) {
    set_calibration(*model, [&](const Model& self, const Progress& /*progress*/) {
      return calibration_on(self, calibration);
    });
  }
  for (const char* policy : {"full", "quant:bits=3.5,recent=16"}) {
    check_moves(here, on_cpu, policy);
    check_moves(on_cpu, here, policy);
  }
}

// The root mean square of how far the policy moves a question's logits.
double compaction_error(const Model& model, std::string_view policy) {
  const Ids ids = random_ids(120, 1);
  const Ids question = random_ids(16, 2);
  Forward forward(model);
  KvCache full(model);
  feed(forward, full, ids);
  Study study(forward, ids, 4, byte_prompts(), 1);
  KvCache cache = full.share();
  must(must(Policy::parse(policy)).apply(cache, study));
  EXPECT_LT(cache.bytes(), full.bytes());

  const std::vector<float> expected = feed(forward, full, question, 16);
  const std::vector<float> got = feed(forward, cache, question, 16);
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) squares += std::pow(got[i] - expected[i], 2);
  return std::sqrt(squares / got.size());
}

// Rounding may choose other entries among near equals, so the caches themselves can differ.
TEST_P(DeviceTest, CompactsAsWellAsTheCpu) {
  const TinyModel files("qwen2", DataType::kF32);
  const auto cpu = cpu::make_device(1);
  for (const char* policy : {"surgeon:keep=0.4+quant:k8v8", "kvzip:keep=0.4", "h2o:keep=0.4"}) {
    const double on_cpu = compaction_error(files.load(*cpu), policy);
    EXPECT_NEAR(compaction_error(files.load(device()), policy), on_cpu, 0.2 * on_cpu) << policy;
  }
}

}  // namespace
}  // namespace kvkeep
