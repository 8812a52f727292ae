// `bench decode` and `bench prefill`, which differ only in their options.
#include "app/benchmark.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/shared_options.h"

namespace kvkeep::cli {
namespace {

void declare_work(Options& options, DecodeBenchmark* work) {
  declare_policy(options, &work->policy);
  options.number("--depth", "Tokens in the cache at the start", &work->depth, 0, kMaxPosition / 2);
  options.number("--tokens", "Steps to time", &work->steps, 1, kMaxPosition / 4);
  options.number("--sequences", "Sequences that share the cache and step as one batch",
                 &work->sequences, 1, 1024);
}

void declare_work(Options& options, PrefillBenchmark* work) {
  options.number("--tokens", "The prompt's length", &work->tokens, 1, kMaxPosition);
}

void print_speed(Console& console, const Speed& speed) {
  console.print(format_table({{"speed", fmt::format("{:.1f} tokens/s", speed.tokens_per_second)},
                              {"device", speed.device},
                              {"weights", speed.random_weights ? "random" : "real"},
                              {"cache", format_bytes(speed.cache_bytes)}}));
  console.print_json(Json::object({{"tokens_per_second", speed.tokens_per_second},
                                   {"device", speed.device},
                                   {"random_weights", speed.random_weights},
                                   {"cache_bytes", speed.cache_bytes}}));
}

template <class Benchmark>
class BenchModel : public Command {
 public:
  void declare(Options& options) override {
    declare_model(options, &benchmark_.model);
    declare_work(options, &benchmark_);
    declare_device(options, &benchmark_.device);
  }

  Status run(Console& console) override {
    KV_ASSIGN(const Speed speed, run_benchmark(benchmark_, console.progress()));
    print_speed(console, speed);
    return {};
  }

 private:
  Benchmark benchmark_;
};

}  // namespace

std::unique_ptr<Command> make_bench_decode() {
  return std::make_unique<BenchModel<DecodeBenchmark>>();
}

std::unique_ptr<Command> make_bench_prefill() {
  return std::make_unique<BenchModel<PrefillBenchmark>>();
}

}  // namespace kvkeep::cli
