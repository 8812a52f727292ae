#include "app/benchmark.h"

#include "app/model_files.h"
#include "base/machine.h"
#include "compress/speed.h"
#include "runtime/generate.h"

namespace kvkeep {
namespace {

Result<ModelFiles> find_config(const std::string& model, const Progress& progress) {
  return find_model({.model = model, .parts = ModelParts::kConfig}, progress);
}

// `bytes` is the memory that the run needs beside the weights. A GPU refuses what it lacks itself.
Result<Engine> load_engine(const ModelFiles& files, const DeviceChoice& choice, double bytes,
                           Speed& speed, const Progress& progress) {
  KV_ASSIGN(OpenDevice device, open_device(choice));
  speed.device = device.device->describe();
  const bool from_hub = !files.location.revision.empty();
  speed.random_weights = !from_hub && !has_weights(files.location.folder);
  if (speed.random_weights) bytes += weight_bytes(files.config);
  if (device.kind == DeviceKind::kCpu) KV_TRY(check_host_memory(bytes, "this benchmark"));
  if (speed.random_weights) return Engine::for_timing(std::move(device), files.config);
  KV_ASSIGN(const auto folder, find_weights(files, progress));
  return Engine::for_timing(std::move(device), files.config, folder);
}

}  // namespace

Result<Speed> run_benchmark(const DecodeBenchmark& benchmark, const Progress& progress) {
  KV_ASSIGN(const Policy policy, Policy::parse(benchmark.policy));
  KV_ASSIGN(const ModelFiles files, find_config(benchmark.model, progress));
  const double bytes =
      decode_bytes(files.config, policy, benchmark.depth, benchmark.steps, benchmark.sequences);
  Speed speed;
  KV_ASSIGN(const Engine engine, load_engine(files, benchmark.device, bytes, speed, progress));
  KV_ASSIGN(const KvCache cache, random_cache(engine.model(), policy, benchmark.depth));
  speed.cache_bytes = cache.bytes();
  KV_ASSIGN(speed.tokens_per_second,
            time_decode(engine.forward(), cache, policy, benchmark.steps, benchmark.sequences));
  return speed;
}

Result<Speed> run_benchmark(const PrefillBenchmark& benchmark, const Progress& progress) {
  KV_ASSIGN(const ModelFiles files, find_config(benchmark.model, progress));
  KV_TRY(check_window(files.config, benchmark.tokens));
  const double bytes = prefill_bytes(files.config, benchmark.tokens);
  Speed speed;
  KV_ASSIGN(const Engine engine, load_engine(files, benchmark.device, bytes, speed, progress));
  speed.cache_bytes = full_cache_bytes(engine.model().config, benchmark.tokens);
  KV_ASSIGN(speed.tokens_per_second, time_prefill(engine.forward(), benchmark.tokens));
  return speed;
}

}  // namespace kvkeep
