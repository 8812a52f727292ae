// Attention and the quantizer, for each target. There are many cases, so choose some:
//
//     kvkeep_attention_bench --benchmark_filter='^avx2/(qwen3|smollm2)'
//
// Layers run in turn, enough of them that the cache comes from memory as it does in a forward pass.
// Times are for one layer. `vs_read` is how many times faster that is than merely reading the
// layer's 16-bit cache. Each quantized head has its own basis, which comes from memory too.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/device.h"
#include "tests/kernels/sampler.h"

namespace kvkeep {
namespace {

constexpr size_t kWorkingSet = size_t{320} << 20;
constexpr int kPeriod = 256;  // A head repeats this many entries, which keeps the check quick.
constexpr int kPasses = 5;

struct Case {
  HeadShape shape;
  int key_bits;
  int value_bits;
  int entries;
  int tokens = 1;
  bool streamed = false;  // Each tile is a segment, and the heads' tiles take turns in memory.

  SegmentFormat format() const {
    const SegmentFormat exact{static_cast<int16_t>(shape.head_size)};
    return key_bits == kExactBits ? exact : quantized(exact, key_bits, value_bits);
  }
};

int threads() { return std::thread::hardware_concurrency(); }

// Room for the largest case's layer, or for the working set and one more of any other's.
std::byte* arena() {
  static const Buffer buffer = [] {
    Buffer memory = *cpu::make_device(1)->allocate(2 * kWorkingSet);
    std::fill_n(memory.get(), kWorkingSet, std::byte{1});
    return memory;
  }();
  return buffer.get();
}

template <class Work>
double best_seconds(const Work& work) {
  double best = HUGE_VAL;
  for (int pass = 0; pass < kPasses; ++pass) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

// Fetches every cache line of the working set, in as many streams as is fastest.
double measure_read_rate() {
  ThreadPool pool(threads());
  double best = HUGE_VAL;
  for (const size_t streams : {1, 4}) {
    const size_t length = kWorkingSet / threads() / streams;
    best = std::min(best, best_seconds([&] {
                      pool.run(threads(), [&](int index, int /*thread*/) {
                        const std::byte* start = arena() + index * streams * length;
                        std::byte bits{};
                        for (size_t i = 0; i < length; i += 64) {
                          for (const std::byte* line = start + i; line < start + streams * length;
                               line += length) {
                            __builtin_prefetch(line + 4096 / streams);
                            bits ^= *line;
                          }
                        }
                        benchmark::DoNotOptimize(bits);
                      });
                    }));
  }
  return kWorkingSet / best;
}

reference::Segment gaussian_period(SegmentFormat format) {
  static std::map<int, std::shared_ptr<const reference::Basis>> bases;
  auto& basis = bases[format.head_size];
  if (!basis) basis = reference::Sampler(3).basis(format.head_size);
  reference::Sampler sampler(1);
  return reference::encode(
      {sampler.rows(kPeriod, format.head_size), sampler.rows(kPeriod, format.head_size)}, format,
      kPeriod, format.exact() ? nullptr : basis);
}

size_t basis_bytes(const reference::Segment& period) {
  return period.basis ? period.basis->bytes.size() : 0;
}

// Every head of every layer repeats `period`.
class Layers {
 public:
  Layers(const Case& wanted, const reference::Segment& period, int count)
      : views_(count * wanted.shape.kv_heads) {
    std::byte* next = arena();
    std::vector<const std::byte*> bases(views_.size());
    for (size_t head = 0; period.basis && head < views_.size(); ++head) {
      bases[head] = next;
      next = std::ranges::copy(period.basis->bytes, next).out;
    }
    const int length = wanted.streamed ? kTileSlots : wanted.entries;
    const size_t tile_bytes = segment_bytes(period.format, kTileSlots);
    for (int first = 0; first < wanted.entries; first += length) {
      for (size_t head = 0; head < views_.size(); ++head) {
        views_[head].push_back({next, period.format, length, length, 0, bases[head]});
        for (int entry = first; entry < first + length; entry += kTileSlots) {
          next = std::copy_n(&period.bytes[entry % kPeriod / kTileSlots * tile_bytes], tile_bytes,
                             next);
        }
      }
    }
    for (int head = 0; head < std::ssize(views_); ++head) {
      heads_.push_back({head % wanted.shape.kv_heads, 0, wanted.tokens, 0, views_[head]});
    }
  }

  void attend(Device& device, Attention attention) const {
    const size_t kv_heads = attention.batch.shape.kv_heads;
    for (size_t first = 0; first < heads_.size(); first += kv_heads) {
      attention.batch.heads = std::span(heads_).subspan(first, kv_heads);
      device.attend(attention);
    }
  }

 private:
  std::vector<std::vector<SegmentView>> views_;
  std::vector<HeadBatch> heads_;
};

// The last token sees every entry, and so the same mixture as in one period.
void check(const Attention& attention, const reference::Segment& period) {
  const HeadShape shape = attention.batch.shape;
  const int token = attention.batch.tokens - 1;
  const reference::Entries entries = reference::decode(period);
  for (int head = 0; head < shape.query_heads; ++head) {
    const float* query = attention.batch.qkv + token * shape.qkv_width() + head * shape.head_size;
    const float* output = attention.output + (token * shape.query_heads + head) * shape.head_size;
    reference::Attention expected;
    expected.add({query, query + shape.head_size}, entries, kPeriod);
    KV_CHECK(reference::distance({output, output + shape.head_size}, expected.output()) <
             0.05 * reference::norm(expected.output()));
  }
}

// Many tokens over exact entries are a causal chunk of a prefill.
void attend(benchmark::State& state, cpu::Target target, const Case& wanted) {
  const double read_rate = measure_read_rate();
  const auto device = cpu::make_device(threads(), target);
  const HeadShape shape = wanted.shape;
  const reference::Segment period = gaussian_period(wanted.format());
  const size_t layer_bytes =
      shape.kv_heads * (segment_bytes(period.format, wanted.entries) + basis_bytes(period));
  const int count = (kWorkingSet / wanted.tokens + layer_bytes - 1) / layer_bytes;
  const Layers layers(wanted, period, count);

  const reference::Vector random =
      reference::Sampler(2).vector(wanted.tokens * shape.qkv_width(), 1.5);
  std::vector<float> qkv(random.begin(), random.end());
  std::vector<float> output(wanted.tokens * shape.query_heads * shape.head_size);
  const Attention attention{
      {shape, wanted.tokens, qkv.data()}, period.format.exact(), output.data()};
  layers.attend(*device, attention);
  check(attention, period);

  double seconds = 0;
  while (state.KeepRunning()) {
    seconds = best_seconds([&] { layers.attend(*device, attention); }) / count;
    state.SetIterationTime(seconds);
  }
  const double seen = wanted.entries - (attention.causal ? (wanted.tokens - 1) / 2.0 : 0);
  state.counters["GFLOPs"] = 4e-9 * seen * output.size() / seconds;
  if (wanted.tokens > 1) return;
  state.counters["GBps"] = 1e-9 * layer_bytes / seconds;
  state.counters["read_GBps"] = 1e-9 * read_rate;
  state.counters["vs_read"] =
      4.0 * shape.kv_heads * shape.head_size * wanted.entries / read_rate / seconds;
}

void quantize(benchmark::State& state, cpu::Target target, const Case& wanted) {
  const auto device = cpu::make_device(threads(), target);
  reference::Segment source = gaussian_period({wanted.format().head_size});
  reference::Segment packed = gaussian_period(wanted.format());
  // Queries of no preferred direction pass no error on, which takes as long as any other feedback.
  const size_t size = wanted.shape.head_size;
  std::vector<float> feedback((size + 1) * size);
  for (size_t i = 0; i < size; ++i) feedback[i * size + i] = 1;
  const std::vector<float> keys = reference::flatten(packed.basis->key_encoder);
  const std::vector<float> values = reference::flatten(packed.basis->value_encoder);
  std::vector<Repack> jobs(wanted.shape.kv_heads * wanted.entries / kPeriod);
  for (size_t job = 0; job < jobs.size(); ++job) {
    jobs[job] = {source.at(source.bytes.data()),
                 0,
                 packed.at(arena() + job * packed.bytes.size(), packed.basis->bytes.data()),
                 {keys.data(), values.data(), feedback.data()}};
  }
  KV_CHECK(device->repack(jobs).ok());
  std::copy_n(arena(), packed.bytes.size(), packed.bytes.begin());
  const reference::Vector key = reference::decode(source).keys.back();
  KV_CHECK(reference::distance(reference::decode(packed).keys.back(), key) <
           2 * reference::norm(key) / (1 << wanted.key_bits));

  while (state.KeepRunning()) {
    state.SetIterationTime(best_seconds([&] { KV_CHECK(device->repack(jobs).ok()); }));
  }
}

void add(cpu::Target target, const std::string& name, decltype(attend) run, const Case& wanted) {
  const std::string full = fmt::format("{}/{}/k{}v{}/{}", cpu::target_name(target), name,
                                       wanted.key_bits, wanted.value_bits, wanted.entries);
  benchmark::RegisterBenchmark(full.c_str(), run, target, wanted)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

constexpr std::pair<int, int> kWidths[] = {{16, 16}, {8, 8}, {4, 4}, {4, 2}, {3, 3}, {2, 2}};

void add_models(cpu::Target target, int key_bits, int value_bits) {
  for (const auto& [name, shape] : {std::pair<std::string, HeadShape>{"qwen3_0.6b", {16, 8, 128}},
                                    {"smollm2_135m", {9, 3, 64}}}) {
    const Case deep{shape, key_bits, value_bits, 8192};
    add(target, name + "/decode", attend, deep);
    add(target, name + "/question", attend, {shape, key_bits, value_bits, 8192, 32});
    if (!deep.format().exact()) {
      add(target, name + "/streamed", attend, {shape, key_bits, value_bits, 8192, 1, true});
      add(target, name + "/quantize", quantize, deep);
      continue;
    }
    for (const int entries : {512, 2048, 8192}) {
      add(target, name + "/prefill", attend, {shape, key_bits, value_bits, entries, 512});
    }
  }
}

// A shape's widths run one after another, since memory's speed drifts on a shared machine.
void add_matrix(cpu::Target target) {
  for (const int head_size : {64, 128, 256}) {
    for (int group = 1; group <= 8; ++group) {
      for (const int entries : {512, 4096, 131072}) {
        for (const auto& [key_bits, value_bits] : kWidths) {
          add(target, fmt::format("d{}/g{}", head_size, group), attend,
              {{4 * group, 4, head_size}, key_bits, value_bits, entries});
        }
      }
    }
  }
}

}  // namespace
}  // namespace kvkeep

int main(int argc, char** argv) {
  for (const kvkeep::cpu::Target target : kvkeep::cpu::supported_targets()) {
    for (const auto& [key_bits, value_bits] : kvkeep::kWidths) {
      kvkeep::add_models(target, key_bits, value_bits);
    }
    kvkeep::add_matrix(target);
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
