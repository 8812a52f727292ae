#include "kernels/cuda/host/submitter.h"

namespace kvkeep::cuda {
namespace {

// A shorter list gains too little to displace a decode step's graph.
constexpr size_t kFewestCaptured = 8;

}  // namespace

Status Submitter::submit(const std::vector<Command>& commands) {
  if (commands.size() < kFewestCaptured) return issue_all(commands);
  if (commands != captured_) {
    if (commands != previous_) {
      previous_.clear();
      KV_TRY(issue_all(commands));
      previous_ = commands;
      return {};
    }
    KV_TRY(capture(commands));
  }
  return checked(cudaGraphLaunch(graph_.get(), stream_), "replay a graph");
}

// These commands have just run, so cuBLAS is open and the kernels are loaded.
Status Submitter::capture(const std::vector<Command>& commands) {
  captured_.clear();
  KV_TRY(checked(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal),
                 "capture a graph"));
  const Status issued = issue_all(commands);
  cudaGraph_t made = nullptr;
  const Status ended = checked(cudaStreamEndCapture(stream_, &made), "capture a graph");
  const Owned<cudaGraph_t, &cudaGraphDestroy> graph(made);
  KV_TRY(issued);
  KV_TRY(ended);
  cudaGraphExec_t executable = nullptr;
  KV_TRY(checked(cudaGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph"));
  graph_.reset(executable);
  captured_ = commands;
  return {};
}

Status Submitter::issue_all(const std::vector<Command>& commands) {
  for (const Command& command : commands) {
    KV_TRY(std::visit([this](const auto& one) { return issue(one); }, command));
  }
  return {};
}

Status Submitter::issue(const Launch& launch) {
  cudaLaunchAttribute early_start{cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(launch.blocks), dim3(launch.threads), static_cast<size_t>(launch.shared_bytes), stream_,
      &early_start,        overlap_ ? 1U : 0U};
  // The limit is the whole process's, so it must not depend on the launch.
  if (launch.shared_bytes > 0) {
    KV_TRY(checked(cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        kMostSharedBytes),
                   "give a kernel its shared memory"));
  }
  auto argument = launch.argument;
  void* arguments = argument.data();
  return checked(cudaLaunchKernelExC(&config, launch.kernel, &arguments), "launch a kernel");
}

Status Submitter::issue(const Product& product) {
  if (!cublas_) {
    KV_ASSIGN(cublas_, Cublas::open(stream_));
  }
  return cublas_->multiply(product);
}

Status Submitter::issue(const Copy& copy) {
  return checked(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDeviceToDevice, stream_),
                 "copy memory");
}

}  // namespace kvkeep::cuda
