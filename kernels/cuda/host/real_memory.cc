// DeviceMemory over the CUDA runtime.
#include <cudaTypedefs.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/device_memory.h"
#include "kernels/cuda/host/driver.h"
#include "kernels/cuda/pages.h"

namespace kvkeep::cuda {
namespace {

void* pointer_to(DeviceAddress address) { return std::bit_cast<void*>(address); }

class StreamQueue final : public TransferQueue {
 public:
  explicit StreamQueue(Stream stream) : stream_(std::move(stream)) {}
  ~StreamQueue() override { cudaStreamSynchronize(stream_.get()); }

  void upload(std::span<const std::byte> from, DeviceAddress to) override {
    note(cudaMemcpyAsync(pointer_to(to), from.data(), from.size(), cudaMemcpyHostToDevice,
                         stream_.get()));
  }

  void download(DeviceAddress from, std::span<std::byte> to) override {
    note(cudaMemcpyAsync(to.data(), pointer_to(from), to.size(), cudaMemcpyDeviceToHost,
                         stream_.get()));
  }

  void scatter(DeviceAddress from, const PageList& to) override { move_pages(from, to, true); }
  void gather(const PageList& from, DeviceAddress to) override { move_pages(to, from, false); }

  Status wait() override {
    note(cudaStreamSynchronize(stream_.get()));
    return checked(std::exchange(first_error_, cudaSuccess), "move a block");
  }

 private:
  void note(cudaError_t error) {
    if (first_error_ == cudaSuccess) first_error_ = error;
  }

  void move_pages(DeviceAddress run, const PageList& list, bool to_pages) {
    const size_t page_blocks = (list.page_bytes + kPageBlockBytes - 1) / kPageBlockBytes;
    for (size_t first = 0; first < list.pages.size(); first += PagesArgument::kMostPages) {
      const size_t count = std::min<size_t>(list.pages.size() - first, PagesArgument::kMostPages);
      PagesArgument argument{run + first * list.page_bytes, list.page_bytes, to_pages};
      std::ranges::copy(list.pages.subspan(first, count), argument.pages);
      void* arguments = &argument;
      note(cudaLaunchKernel(move_pages_kernel(), dim3(count * page_blocks), dim3(kPageThreads),
                            &arguments, 0, stream_.get()));
    }
  }

  Stream stream_;
  cudaError_t first_error_ = cudaSuccess;
};

// The runtime has no call for this, and linking the driver would make it a requirement.
Result<size_t> allocation_bytes(void* memory) {
  void* entry = nullptr;
  KV_TRY(checked(
      cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &entry, 12000, cudaEnableDefault),
      "find a driver function"));
  size_t bytes = 0;
  if (reinterpret_cast<PFN_cuMemGetAddressRange_v3020>(entry)(
          nullptr, &bytes, std::bit_cast<CUdeviceptr>(memory)) != CUDA_SUCCESS) {
    return fail(ErrorCode::kIo, "the GPU failed to give the size of an engine's memory");
  }
  return bytes;
}

class RealMemory final : public DeviceMemory {
 public:
  Result<DeviceRegion> allocate(size_t bytes) override {
    KV_ASSIGN(const Buffer memory, allocate_unpooled(bytes));
    return DeviceRegion{std::bit_cast<DeviceAddress>(memory.get()), bytes, memory};
  }

  Result<Hold> pin(std::span<std::byte> host) override {
    KV_TRY(checked(cudaHostRegister(host.data(), host.size(), cudaHostRegisterDefault),
                   "pin host memory"));
    return Hold(host.data(), cudaHostUnregister);
  }

  Result<IpcHandle> share(const DeviceRegion& region) override {
    cudaIpcMemHandle_t handle;
    KV_TRY(checked(cudaIpcGetMemHandle(&handle, pointer_to(region.address)), "share memory"));
    return std::bit_cast<IpcHandle>(handle);
  }

  Result<DeviceRegion> open(const IpcHandle& handle) override {
    void* memory = nullptr;
    const Status opened =
        checked(cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                     cudaIpcMemLazyEnablePeerAccess),
                "open an engine's IPC handle");
    if (!opened.ok()) return Error{ErrorCode::kInvalid, opened.error().message};
    Hold hold(memory, cudaIpcCloseMemHandle);
    KV_ASSIGN(const size_t bytes, allocation_bytes(memory));
    return DeviceRegion{std::bit_cast<DeviceAddress>(memory), bytes, std::move(hold)};
  }

  Result<std::unique_ptr<TransferQueue>> make_queue() override {
    KV_ASSIGN(Stream stream, make_stream());
    return std::make_unique<StreamQueue>(std::move(stream));
  }
};

}  // namespace

Result<std::unique_ptr<DeviceMemory>> make_device_memory() {
  KV_TRY(find_gpu());
  return std::make_unique<RealMemory>();
}

}  // namespace kvkeep::cuda
