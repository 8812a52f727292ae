#pragma once

#include <gtest/gtest.h>

#include "compress/policy.h"
#include "kernels/cpu/device.h"
#include "tests/base/result_testing.h"
#include "tests/runtime/support/logits.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {

// A tiny model on the CPU: 3 layers, 2 KV heads of 64, a vocabulary of 128 and a window of 1,024.
class TinyRun : public testing::Test {
 protected:
  KvCache compressed(std::string_view policy, int tokens) {
    KvCache cache(model_);
    feed(forward_, cache, random_ids(tokens, 1), 0);
    must(must(Policy::parse(policy)).apply(model_, cache));
    return cache;
  }

  // The logits of a few more tokens. Leaves the cache as it is.
  static std::vector<float> ask(const Model& model, const KvCache& cache) {
    Forward forward(model);
    KvCache shared = cache.share();
    return feed(forward, shared, random_ids(5, 2), 5);
  }

  // Such as "16x16 256x4" for 16 exact entries, and then 256 with 4-bit keys.
  static std::string outline(const KvCache& cache) {
    std::string text;
    for (const Segment& segment : cache.segments(cache.layers() - 1, 1)) {
      text += fmt::format(" {}x{}", segment.view.entries, segment.view.format.key_bits);
    }
    return text.erase(0, 1);
  }

  std::unique_ptr<Device> device_ = cpu::make_device(1);
  TinyModel files_{"llama3", DataType::kF32};
  Model model_ = files_.load(*device_);
  Forward forward_{model_};
};

}  // namespace kvkeep
