#include "kernels/cpu/simd_device.h"

#include <cstring>

#include "base/thread_pool.h"
#include "kernels/cpu/append.h"
#include "kernels/cpu/attention_weights.h"
#include "kernels/cpu/embed.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/project.h"
#include "kernels/cpu/repack.h"
#include "kernels/cpu/shared_attention.h"

namespace kvkeep::cpu {
namespace {

// Queues nothing: every call has finished when it returns.
class SimdDevice final : public Device {
 public:
  explicit SimdDevice(int threads) : pool_(threads) {}

  std::string describe() const override {
    return fmt::format("CPU, {} kernels, {} thread{}", target_name(Target::KV_TARGET_ID),
                       pool_.threads(), pool_.threads() == 1 ? "" : "s");
  }

  Result<Buffer> allocate(size_t bytes) override { return allocate_zeroed(bytes); }
  Result<Buffer> allocate_for_transfers(size_t bytes) override { return allocate(bytes); }
  Result<Buffer> adopt(Buffer host, size_t /*bytes*/) override { return host; }
  Result<Weights> place(std::span<const Matrix> parts) override {
    return Weights{.parts = {parts.begin(), parts.end()}};
  }

  Status upload(std::span<const std::byte> from, void* to) override {
    copy(from.data(), to, from.size());
    return {};
  }
  Status download(const void* from, std::span<std::byte> to) override {
    copy(from, to.data(), to.size());
    return {};
  }
  void copy(const void* from, void* to, size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void embed(const Weights& table, std::span<const int32_t> ids, float* output) override {
    KV_TARGET::embed(table.parts.front(), ids, output);
  }
  void project(const Projection& projection) override {
    KV_TARGET::project(projection, pool_, scratch_);
  }
  void append(const Append& append) override { KV_TARGET::append(append, pool_); }
  void attend(const Attention& attention) override { KV_TARGET::attend_sharing(attention, pool_); }
  Status repack(std::span<const Repack> jobs) override { return KV_TARGET::repack(jobs, pool_); }

  Status score(const Scoring& scoring) override {
    KV_TARGET::score(scoring, pool_);
    return {};
  }
  Status correlate(const NormalEquations& equations) override {
    KV_TARGET::correlate(equations, pool_);
    return {};
  }

  Status finish() override { return {}; }

 private:
  ThreadPool pool_;
  Scratch scratch_;
};

}  // namespace

template <>
std::unique_ptr<Device> make_simd_device<Target::KV_TARGET_ID>(int threads) {
  return std::make_unique<SimdDevice>(threads);
}

}  // namespace kvkeep::cpu
