// A GPU's memory, played by the host's.
#pragma once

#include <atomic>
#include <mutex>

#include "kernels/device_memory.h"
#include "tests/kvstore/store_testing.h"

namespace kvkeep {

// No transfer happens before its queue's wait(), and each must lie in a live allocation.
class FakeDevice final : public DeviceMemory {
 public:
  Result<DeviceRegion> allocate(size_t bytes) override {
    if (bytes > 64 * kMiB) return fail(ErrorCode::kExhausted, "out of GPU memory");
    const std::lock_guard lock(mutex_);
    const auto memory = std::make_shared<Buffer>(bytes, std::byte{0xee});
    const DeviceAddress address = (allocations_.size() + 1) << kAllocationBits;
    allocations_.emplace_back(memory);
    return DeviceRegion{address, bytes, memory};
  }

  Result<Hold> pin(std::span<std::byte> /*host*/) override { return Hold(); }

  Result<IpcHandle> share(const DeviceRegion& region) override {
    return IpcHandle{std::byte(region.address >> kAllocationBits)};
  }

  Result<DeviceRegion> open(const IpcHandle& handle) override {
    const DeviceAddress address = std::to_integer<uint64_t>(handle[0]) << kAllocationBits;
    const std::shared_ptr<Buffer> memory = allocation_at(address);
    if (!memory) return fail(ErrorCode::kInvalid, "invalid handle");
    return DeviceRegion{address, memory->size(), memory};
  }

  Result<std::unique_ptr<TransferQueue>> make_queue() override {
    return std::make_unique<Queue>(*this);
  }

  std::atomic<int> uploads = 0;
  std::atomic<bool> failing = false;
  std::atomic<bool> stuck = false;

 private:
  static constexpr int kAllocationBits = 40;

  class Queue final : public TransferQueue {
   public:
    explicit Queue(FakeDevice& device) : device_(device) {}
    ~Queue() override { EXPECT_TRUE(pending_.empty()); }

    void upload(Bytes from, DeviceAddress to) override {
      ++device_.uploads;
      pending_.emplace_back([=, this] { std::ranges::copy(from, device_.at(to, from.size())); });
    }
    void download(DeviceAddress from, std::span<std::byte> to) override {
      pending_.emplace_back(
          [=, this] { std::copy_n(device_.at(from, to.size()), to.size(), to.data()); });
    }
    void scatter(DeviceAddress from, const PageList& to) override {
      for (size_t i = 0; i < to.pages.size(); ++i)
        copy(from + i * to.page_bytes, to.pages[i], to.page_bytes);
    }
    void gather(const PageList& from, DeviceAddress to) override {
      for (size_t i = 0; i < from.pages.size(); ++i)
        copy(from.pages[i], to + i * from.page_bytes, from.page_bytes);
    }
    Status wait() override {
      while (device_.stuck) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const auto transfers = std::exchange(pending_, {});
      if (device_.failing) return fail(ErrorCode::kIo, "the GPU fell off the bus");
      for (const auto& transfer : transfers) transfer();
      return {};
    }

   private:
    void copy(DeviceAddress from, DeviceAddress to, size_t bytes) {
      pending_.emplace_back(
          [=, this] { std::memcpy(device_.at(to, bytes), device_.at(from, bytes), bytes); });
    }

    FakeDevice& device_;
    std::vector<std::function<void()>> pending_;
  };

  std::shared_ptr<Buffer> allocation_at(DeviceAddress address) {
    const std::lock_guard lock(mutex_);
    const size_t number = (address >> kAllocationBits) - 1;
    return number < allocations_.size() ? allocations_[number].lock() : nullptr;
  }

  std::byte* at(DeviceAddress address, size_t bytes) {
    const std::shared_ptr<Buffer> memory = allocation_at(address);
    const size_t offset = address % (uint64_t{1} << kAllocationBits);
    KV_CHECK(memory && offset + bytes <= memory->size());
    return memory->data() + offset;
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Buffer>> allocations_;
};

}  // namespace kvkeep
