// Moving opaque bytes to, from and within a GPU: all that the HBM tier needs of one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/result.h"

namespace kvkeep {

// An address in device memory. The host never dereferences it.
using DeviceAddress = uint64_t;

// Holds something until it is dropped, which must be before its DeviceMemory is.
using Hold = std::shared_ptr<void>;

struct DeviceRegion {
  DeviceAddress address = 0;
  size_t bytes = 0;
  Hold hold;
};

// Names a whole allocation to another process on this host: a cudaIpcMemHandle_t.
using IpcHandle = std::array<std::byte, 64>;

// A block as an engine keeps it: pages of equal size, scattered over its own memory. The block's
// bytes are the pages' in order.
struct PageList {
  std::span<const DeviceAddress> pages;
  size_t page_bytes = 0;
};

// Transfers that run in order, in the background, and beside those of other queues. Memory that
// they touch stays valid until wait() returns. One thread uses a queue at a time.
class TransferQueue {
 public:
  virtual ~TransferQueue() = default;

  virtual void upload(std::span<const std::byte> from, DeviceAddress to) = 0;
  virtual void download(DeviceAddress from, std::span<std::byte> to) = 0;
  // The list of pages is read before these return.
  virtual void scatter(DeviceAddress from, const PageList& to) = 0;
  virtual void gather(const PageList& from, DeviceAddress to) = 0;

  // Waits for the queued transfers, and reports the first that failed since the last wait.
  virtual Status wait() = 0;
};

// Thread-safe.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  // Fails with kExhausted.
  virtual Result<DeviceRegion> allocate(size_t bytes) = 0;

  // Page-locks host memory, so that its transfers are asynchronous and run at the bus's speed.
  virtual Result<Hold> pin(std::span<std::byte> host) = 0;

  // `region` came from allocate().
  virtual Result<IpcHandle> share(const DeviceRegion& region) = 0;
  // Maps another process's allocation. The size is the driver's word, not that process's.
  virtual Result<DeviceRegion> open(const IpcHandle& handle) = 0;

  virtual Result<std::unique_ptr<TransferQueue>> make_queue() = 0;
};

}  // namespace kvkeep
