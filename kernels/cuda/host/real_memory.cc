// DeviceMemory over the CUDA runtime.
#include <cudaTypedefs.h>

#include <bit>
#include <utility>
#include <vector>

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
    add(Kind::kUpload, from.data(), pointer_to(to), from.size());
  }

  void download(DeviceAddress from, std::span<std::byte> to) override {
    add(Kind::kDownload, pointer_to(from), to.data(), to.size());
  }

  void scatter(DeviceAddress from, const PageList& to) override {
    for (const DeviceAddress page : to.pages) {
      add(Kind::kScatter, pointer_to(from), pointer_to(page), to.page_bytes);
      from += to.page_bytes;
    }
  }

  void gather(const PageList& from, DeviceAddress to) override {
    for (const DeviceAddress page : from.pages) {
      add(Kind::kGather, pointer_to(page), pointer_to(to), from.page_bytes);
      to += from.page_bytes;
    }
  }

  void start() override {
    if (sizes_.empty()) return;
    kind_ == Kind::kUpload || kind_ == Kind::kDownload ? cross_bus() : move_pages();
    sources_.clear();
    targets_.clear();
    sizes_.clear();
  }

  Status wait() override {
    start();
    note(cudaStreamSynchronize(stream_.get()));
    return checked(std::exchange(first_error_, cudaSuccess), "move a block");
  }

 private:
  enum class Kind { kUpload, kDownload, kScatter, kGather };

  void note(cudaError_t error) {
    if (first_error_ == cudaSuccess) first_error_ = error;
  }

  void add(Kind kind, const void* from, void* to, size_t bytes) {
    if (bytes == 0) return;
    if (kind != kind_) start();
    kind_ = kind;
    sources_.push_back(from);
    targets_.push_back(to);
    sizes_.push_back(bytes);
  }

  // The copy engines do this, which an engine's kernels don't have to make way for.
  void cross_bus() {
#if CUDART_VERSION >= 13000
    cudaMemcpyAttributes attributes{.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    size_t first = 0;
    note(cudaMemcpyBatchAsync(targets_.data(), sources_.data(), sizes_.data(), sizes_.size(),
                              &attributes, &first, 1, stream_.get()));
#else
    for (size_t i = 0; i < sizes_.size(); ++i) {
      note(cudaMemcpyAsync(targets_[i], sources_[i], sizes_[i], cudaMemcpyDefault, stream_.get()));
    }
#endif
  }

  // A launch takes pages of one size.
  void move_pages() {
    for (size_t next = 0; next < sizes_.size();) {
      PagesArgument argument{sizes_[next]};
      size_t count = 0;
      for (; count < PagesArgument::kMostPages && next < sizes_.size() &&
             sizes_[next] == argument.page_bytes;
           ++count, ++next) {
        argument.pages[count] = {static_cast<const std::byte*>(sources_[next]),
                                 static_cast<std::byte*>(targets_[next])};
      }
      void* arguments = &argument;
      note(cudaLaunchKernel(move_pages_kernel(), dim3(count * argument.page_blocks()),
                            dim3(kPageThreads), &arguments, 0, stream_.get()));
    }
  }

  Stream stream_;
  cudaError_t first_error_ = cudaSuccess;
  // The batch that has not begun.
  Kind kind_ = Kind::kUpload;
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
  std::vector<size_t> sizes_;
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
