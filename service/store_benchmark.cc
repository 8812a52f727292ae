#include "service/store_benchmark.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "kvstore/tier/space.h"
#include "service/batches.h"
#include "service/client.h"
#include "service/scratch_server.h"

namespace kvkeep {
namespace {

constexpr size_t kLookupBlocks = 512;

std::vector<Key> make_chain(const std::string& name, size_t blocks) {
  std::vector<int32_t> tokens(blocks);
  std::iota(tokens.begin(), tokens.end(), 0);
  return chain_keys(root_key({{"benchmark", name}}), tokens, 1);
}

template <class T>
Status all_fine(const std::vector<Result<T>>& results) {
  for (const Result<T>& result : results) KV_TRY(result);
  return {};
}

class Run {
 public:
  // `memory` has room for the blocks twice.
  Run(const StoreBenchmark& benchmark, std::span<std::byte> memory)
      : block_bytes_(benchmark.block_bytes),
        keys_(make_chain("blocks", benchmark.total_bytes / block_bytes_)),
        source_(memory.first(keys_.size() * block_bytes_)),
        copy_(memory.last(source_.size())) {
    std::mt19937_64 random;
    for (size_t i = 0; i < source_.size(); i += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&source_[i], &word, std::min(sizeof word, source_.size() - i));
    }
    for (size_t i = 0; i < keys_.size(); ++i) {
      puts_.push_back({keys_[i],
                       source_.subspan(i * block_bytes_, block_bytes_),
                       {.parent = i > 0 ? keys_[i - 1] : Key{}}});
      gets_.push_back({keys_[i], copy_.subspan(i * block_bytes_, block_bytes_)});
    }
  }

  Status time_copies() {
    const auto copy = [&](bool hashes) -> Status {
      ThreadPool(copying_threads(source_.size()))
          .run_local(gets_.size(), [&](int i, int /*thread*/) {
            std::memcpy(gets_[i].into.data(), puts_[i].bytes.data(), block_bytes_);
            if (hashes) checksum(gets_[i].into);
          });
      return {};
    };
    KV_TRY(time_get(&StoreSpeeds::memcpy_gbps, [&] { return copy(false); }));
    return time_get(&StoreSpeeds::memcpy_xxh3_gbps, [&] { return copy(true); });
  }

  Status time_dram(Client& client) {
    KV_TRY(client.remove(keys_));
    KV_TRY(time_bytes(&StoreSpeeds::dram_put_gbps,
                      [&] { return all_fine(client.put(puts_, Backlog::kDrop)); }));
    KV_TRY(time_get(&StoreSpeeds::dram_get_gbps, [&] { return get_all(client, gets_); }));
    return time_get(&StoreSpeeds::dram_get_singly_gbps, [&]() -> Status {
      for (const BlockGet& get : gets_) KV_TRY(get_all(client, {&get, 1}));
      return {};
    });
  }

  Status time_disk(Client& client) {
    KV_TRY(client.remove(keys_));
    KV_TRY(client.flush());
    KV_TRY(time_bytes(&StoreSpeeds::disk_put_gbps, [&]() -> Status {
      KV_TRY(all_fine(client.put(puts_, Backlog::kWait)));
      return client.flush();
    }));
    KV_TRY(client.drop_memory_tiers());
    KV_ASSIGN(const StoreStats stats, client.stats());
    if (stats.dram.blocks != 0) return fail(ErrorCode::kIo, "blocks stayed in DRAM");
    return time_get(&StoreSpeeds::disk_get_gbps, [&] { return get_all(client, gets_); });
  }

  Status time_calls(Client& client) {
    constexpr int kCalls = 1000;
    const std::vector<Key> chain = make_chain("look-up", kLookupBlocks);
    std::vector<BlockPut> puts;
    puts.reserve(chain.size());
    for (const Key& key : chain) puts.push_back({key, std::as_bytes(std::span(key))});
    KV_TRY(all_fine(client.put(puts, Backlog::kDrop)));
    for (int call = 0; call < kCalls; ++call) {
      KV_TRY(time(&StoreSpeeds::empty_call_seconds, [&] { return client.ping(); }));
      KV_TRY(time(&StoreSpeeds::lookup_seconds, [&]() -> Status {
        KV_ASSIGN(const size_t stored, client.lookup(chain));
        return stored == chain.size() ? Status() : fail(ErrorCode::kIo, "a look-up missed");
      }));
    }
    return {};
  }

  void forget() { samples_.clear(); }

  StoreSpeeds medians() {
    StoreSpeeds speeds;
    for (auto& [figure, values] : samples_) {
      std::ranges::sort(values);
      speeds.*figure = values[values.size() / 2];
    }
    return speeds;
  }

 private:
  using Figure = double StoreSpeeds::*;
  using Work = std::function<Status()>;

  std::vector<double>& samples_of(Figure figure) {
    for (auto& [known, values] : samples_) {
      if (known == figure) return values;
    }
    return samples_.emplace_back(figure, std::vector<double>()).second;
  }

  Status time(Figure figure, const Work& work) {
    const Stopwatch stopwatch;
    KV_TRY(work());
    const double seconds = stopwatch.seconds();
    samples_of(figure).push_back(seconds);
    return {};
  }

  Status time_bytes(Figure figure, const Work& work) {
    KV_TRY(time(figure, work));
    double& sample = samples_of(figure).back();
    sample = static_cast<double>(source_.size()) / sample / 1e9;
    return {};
  }

  Status time_get(Figure figure, const Work& work) {
    std::memset(copy_.data(), 0, copy_.size());
    KV_TRY(time_bytes(figure, work));
    if (std::memcmp(copy_.data(), source_.data(), source_.size()) == 0) return {};
    return fail(ErrorCode::kDamaged, "a block came back wrong");
  }

  size_t block_bytes_;
  std::vector<Key> keys_;
  std::span<std::byte> source_, copy_;
  std::vector<BlockPut> puts_;
  std::vector<BlockGet> gets_;
  std::vector<std::pair<Figure, std::vector<double>>> samples_;
};

}  // namespace

Result<StoreSpeeds> run_benchmark(const StoreBenchmark& benchmark) {
  KV_TRY(check_block_size(benchmark.block_bytes));
  const uint64_t blocks = benchmark.total_bytes / benchmark.block_bytes;
  if (blocks == 0) return fail(ErrorCode::kInvalid, "the total is less than one block");
  const uint64_t padded_bytes = round_up_to_page(benchmark.block_bytes);
  KV_TRY(check_host_memory(2.0 * blocks * (padded_bytes + benchmark.block_bytes),
                           "two servers' pools and two copies of the blocks"));
  const uint64_t pool_bytes = (blocks + 1) * padded_bytes + kLookupBlocks * kPageBytes;
  KV_ASSIGN(const auto dram_server,
            ScratchServer::start(benchmark.folder, {.dram_bytes = pool_bytes}));
  KV_ASSIGN(const auto disk_server,
            ScratchServer::start(benchmark.folder,
                                 {.dram_bytes = pool_bytes, .disk_bytes = 2 * pool_bytes}));
  const auto dram = make_client({.address = dram_server->address()});
  const auto disk = make_client({.address = disk_server->address()});

  // Aligned to a page, as an engine's buffers are.
  KV_ASSIGN(const Mapping memory, Mapping::create(2 * blocks * benchmark.block_bytes));
  Run run(benchmark, memory.bytes());
  for (int round = 0; round <= benchmark.rounds; ++round) {
    KV_TRY(run.time_copies());
    KV_TRY(run.time_dram(*dram));
    KV_TRY(run.time_disk(*disk));
    if (round == 0) run.forget();
  }
  KV_TRY(run.time_calls(*dram));
  StoreSpeeds speeds = run.medians();
  KV_ASSIGN(const StoreStats stats, disk->stats());
  speeds.io_path = stats.io_path;
  return speeds;
}

}  // namespace kvkeep
