#include "kvstore/tiered_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>

#include "kvstore/folder_store.h"
#include "tests/kvstore/fake_volume.h"
#include "tests/kvstore/store_testing.h"

namespace kvkeep {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBlock = 16 * kKiB;

class TieredStoreTest : public testing::Test {
 protected:
  TieredStoreTest() { restart(); }
  ~TieredStoreTest() override { volume_->set_faults({}); }

  void restart() {
    store_.reset();
    store_ = must(TieredStore::open(volume_, options_));
  }

  // Returns with the chain on disk and in no faster tier.
  void put_cold(const Chain& chain) {
    chain.put_in(*store_);
    must(store_->flush());
    store_->drop_memory_tiers();
  }

  StoreStats stats() { return must(store_->stats()); }

  bool reads_right(const Key& key, const LeasedBlock& block) {
    Buffer copy(block.bytes);
    return copy_from_pool(key, store_->pool().data(), block.extents, copy.data()) == block.checksum;
  }

  const std::shared_ptr<FakeVolume> volume_ = std::make_shared<FakeVolume>();
  TierOptions options_{.dram_bytes = 32 * kBlock, .disk_bytes = 128 * kBlock, .lease_time = 1h};
  std::unique_ptr<TieredStore> store_;
};

TEST_F(TieredStoreTest, AChainLargerThanDramComesBackFromDisk) {
  const Chain chain(1, 100, kBlock - 7);
  put_cold(chain);
  EXPECT_EQ(chain.count_in(*store_), 100U);
  EXPECT_EQ(stats().disk.hits, 100U);
  EXPECT_LE(stats().dram.used_bytes, options_.dram_bytes);
}

TEST_F(TieredStoreTest, LookUpGivesTheLongestPrefixAndPrefetchesIt) {
  const Chain chain(1, 8, kBlock);
  put_cold(chain);
  EXPECT_EQ(must(store_->remove({{chain.keys[5], chain.keys[5], some_key(99)}})), 1U);
  EXPECT_EQ(must(store_->lookup(chain.keys)), 5U);
  EXPECT_TRUE(eventually([&] { return stats().dram.blocks == 5; }));
  EXPECT_EQ(chain.count_in(*store_), 7U);
  const uint64_t reads = volume_->read_addresses().size();
  EXPECT_EQ(chain.count_in(*store_), 7U);
  EXPECT_EQ(volume_->read_addresses().size(), reads);
  EXPECT_EQ(stats().dram.hits, 7U);
}

TEST_F(TieredStoreTest, BadPutsAndGetsFailAlone) {
  const Buffer bytes = some_bytes(options_.dram_bytes + 1, 1);
  const Bytes small = std::span(bytes).first(100);
  const std::vector<Status> results =
      store_->put_staged({{{{some_key(1), {}}},
                           {{some_key(2), bytes}},
                           {{some_key(3), small}, 123},
                           {{some_key(4), small}, block_checksum(some_key(4), small)},
                           {{some_key(4), small.first(9)}}}},
                         Backlog::kDrop);
  EXPECT_TRUE(fails_with(results[0], ErrorCode::kInvalid));
  EXPECT_TRUE(fails_with(results[1], ErrorCode::kExhausted, "DRAM"));
  EXPECT_TRUE(fails_with(results[2], ErrorCode::kDamaged));
  EXPECT_TRUE(results[3].ok() && results[4].ok());
  EXPECT_TRUE(fails_with(get_one(*store_, some_key(3), 100), ErrorCode::kNotFound));
  EXPECT_TRUE(fails_with(get_one(*store_, some_key(4), 99), ErrorCode::kInvalid));
  EXPECT_EQ(must(get_one(*store_, some_key(4), 200)).size(), 100U);
}

TEST_F(TieredStoreTest, RestartWithAFullDiskFindsAllAndCountsItWithoutReadingIt) {
  const Chain chain(1, 128, kBlock);
  chain.put_in(*store_);
  restart();
  EXPECT_EQ(volume_->read_addresses().size(), 0U);
  EXPECT_EQ(stats().disk.used_bytes, options_.disk_bytes);
  EXPECT_EQ(chain.count_in(*store_), 128U);

  // The links were kept too: the tail makes room.
  put_cold(Chain(1000, 28, kBlock));
  EXPECT_EQ(must(store_->lookup(chain.keys)), 100U);
  EXPECT_EQ(volume_->largest_size(), options_.disk_bytes);
}

TEST_F(TieredStoreTest, LongOverloadOfWritesKeepsTheLimitsAndNeverWaits) {
  volume_->set_faults({.writes_stuck = true});
  for (int round = 0; round < 200; ++round) {
    if (round == 100) volume_->set_faults({});
    Chain(round * 10 + 1, 4, kBlock).put_in(*store_, Backlog::kDrop);
    const StoreStats now = stats();
    ASSERT_LE(now.dram.used_bytes, options_.dram_bytes);
    ASSERT_LE(now.backlog_bytes, options_.dram_bytes);
    ASSERT_LE(now.disk.used_bytes, options_.disk_bytes);
  }
  EXPECT_GT(stats().dropped_writes, 300U);
  EXPECT_LE(volume_->largest_size(), options_.disk_bytes);
}

TEST_F(TieredStoreTest, ABlockOfTheRightSizeWithWrongBytesIsAMiss) {
  const Chain chain(1, 1, kBlock);
  put_cold(chain);
  volume_->flip_bit(100);
  EXPECT_TRUE(fails_with(store_->lease(chain.keys).blocks[0], ErrorCode::kDamaged));
  EXPECT_EQ(must(store_->lookup(chain.keys)), 0U);
  EXPECT_EQ(stats().damaged_blocks, 1U);
  put_cold(chain);
  EXPECT_EQ(chain.count_in(*store_), 1U);
}

TEST_F(TieredStoreTest, ABlockThatIsSpoiledInDramComesFromDiskIfItIsThere) {
  const Chain chain(1, 3, kBlock);
  const auto put_and_spoil = [&] {
    chain.put_in(*store_);
    must(store_->flush());
    const Lease lease = store_->lease({&chain.keys[1], 1});
    const_cast<std::byte&>(store_->pool()[must(lease.blocks[0]).extents[0].offset]) ^= std::byte{1};
    store_->release(lease.id);
  };
  put_and_spoil();
  EXPECT_EQ(chain.count_in(*store_), 3U);
  EXPECT_EQ(stats().damaged_blocks, 1U);
  EXPECT_EQ(stats().disk.hits, 1U);

  options_.disk_bytes = 0;
  restart();
  put_and_spoil();
  EXPECT_TRUE(fails_with(get_one(*store_, chain.keys[1], kBlock), ErrorCode::kDamaged));
  EXPECT_EQ(chain.count_in(*store_), 2U);
}

TEST_F(TieredStoreTest, AFailedReadIsAMissAndLosesNoRecord) {
  const Chain chain(1, 1, kBlock);
  const Content content = some_content(2, kBlock, 1);
  put_cold(chain);
  must(save_content(*store_, "docs", content));
  volume_->set_faults({.error_rate = 1});
  EXPECT_TRUE(fails_with(get_one(*store_, chain.keys[0], kBlock), ErrorCode::kIo));
  EXPECT_TRUE(fails_with(load_content(*store_, "docs"), ErrorCode::kIo));
  volume_->set_faults({});
  EXPECT_TRUE(must(load_content(*store_, "docs")) == content);
}

TEST_F(TieredStoreTest, AStuckReadIsAMissWithinTheDeadline) {
  options_.read_deadline = 30ms;
  restart();
  const Chain cold(1, 100, kBlock), warm(1000, 2, kBlock);
  put_cold(cold);
  warm.put_in(*store_);
  must(store_->flush());
  volume_->set_faults({.reads_stuck = true});
  EXPECT_TRUE(fails_with(get_one(*store_, cold.keys[0], kBlock), ErrorCode::kIo, "30 ms"));
  EXPECT_EQ(warm.count_in(*store_), 2U);
  EXPECT_EQ(cold.count_in(*store_), 0U);
  EXPECT_EQ(stats().io_errors, 2U);  // One deadline for each call, not for each block.

  // The late reads land in places that nobody else was given.
  volume_->set_faults({});
  EXPECT_TRUE(eventually([&] { return cold.count_in(*store_) >= 98; }));
}

TEST_F(TieredStoreTest, AGetOvertakesAnothersLongPrefetch) {
  options_ = {.dram_bytes = 80 * kMiB, .disk_bytes = 20 * kMiB, .read_deadline = 1ms};
  restart();
  const Chain wanted(1, 1, 100), prefetched(10, 4000, 100);
  put_cold(wanted);
  put_cold(prefetched);
  volume_->set_faults({.reads_stuck = true});
  must(store_->lookup(prefetched.keys));
  EXPECT_TRUE(eventually([&] { return stats().dram.blocks == 4000; }));
  EXPECT_EQ(wanted.count_in(*store_), 0U);
  volume_->set_faults({});
  std::vector<uint64_t> reads;
  EXPECT_TRUE(
      eventually([&] { return std::ranges::count(reads = volume_->read_addresses(), 0) > 0; }));
  EXPECT_LT(*std::max_element(reads.begin(), std::ranges::find(reads, 0) + 1), 3200 * 4 * kKiB);
}

TEST_F(TieredStoreTest, WritesYieldToReads) {
  options_ = {.dram_bytes = 64 * kMiB, .disk_bytes = 64 * kMiB};
  restart();
  const Chain read(1, 1, kBlock);
  put_cold(read);
  put_cold(Chain(10, 1, 4 * kMiB));
  EXPECT_EQ(volume_->most_writes_in_flight(), 4);

  volume_->set_faults({.reads_stuck = true});
  must(store_->lookup(read.keys));
  uint64_t next = 20;
  EXPECT_TRUE(eventually([&] {
    put_cold(Chain(++next, 1, 4 * kMiB));
    return volume_->most_writes_in_flight() == 1;
  }));
}

TEST_F(TieredStoreTest, BlocksLeasedAndNeverFetchedAreFreedWhenTheLeaseEnds) {
  const Chain chain(1, 32, kBlock), later(100, 32, kBlock);
  put_cold(chain);
  std::vector<Lease> leases;
  for (size_t start = 0; start < 32; start += 8) {
    leases.push_back(store_->lease(std::span(chain.keys).subspan(start)));
    ASSERT_EQ(leases.back().blocks.size(), 8U);
  }
  const LeasedBlock first = must(leases[0].blocks[0]);
  EXPECT_TRUE(fails_with(store_->put(later.puts, Backlog::kDrop)[0], ErrorCode::kExhausted));
  EXPECT_TRUE(reads_right(chain.keys[0], first));
  store_->release(leases[3].id);
  EXPECT_EQ(stats().leases, 3U);

  volume_->advance_time(1h);
  put_cold(later);
  EXPECT_EQ(stats().expired_leases, 3U);
  const Chain filler(200, 1, options_.dram_bytes);
  filler.put_in(*store_);
  EXPECT_FALSE(reads_right(chain.keys[0], first));  // The paused client gets a miss.
  store_->release(leases[0].id);
}

TEST_F(TieredStoreTest, ClientsCanOnlyReadThePool) {
  const int pool = store_->pool_descriptor();
  EXPECT_EQ(mmap(nullptr, kBlock, PROT_WRITE, MAP_SHARED, pool, 0), MAP_FAILED);
  EXPECT_NE(pwrite(pool, "x", 1, 0), 1);
  EXPECT_NE(ftruncate(pool, 0), 0);
  EXPECT_NE(fallocate(pool, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kBlock), 0);
  void* mapped = mmap(nullptr, kBlock, PROT_READ, MAP_SHARED, pool, 0);
  ASSERT_NE(mapped, MAP_FAILED);
  EXPECT_NE(mprotect(mapped, kBlock, PROT_WRITE), 0);
  const Chain chain(1, 1, kBlock);
  chain.put_in(*store_);
  EXPECT_EQ(std::memcmp(mapped, chain.bytes[0].data(), kBlock), 0);
  munmap(mapped, kBlock);
}

TEST_F(TieredStoreTest, ADiskFullOfPinnedContextsRefusesTheNewOneAndKeepsTheOld) {
  put_cold(Chain(1, 128, kBlock));
  const Content old = some_content(100, kBlock, 1);
  must(save_content(*store_, "docs", old));
  for (const char* name : {"docs", "other"}) {
    EXPECT_TRUE(fails_with(save_content(*store_, name, some_content(29, kBlock, 2)),
                           ErrorCode::kExhausted, "the disk tier is full"));
  }
  put_cold(Chain(1000, 128, kBlock));
  restart();
  EXPECT_TRUE(must(load_content(*store_, "docs")) == old);
  must(save_content(*store_, "other", some_content(28, kBlock, 2)));
  EXPECT_EQ(stats().pinned_bytes, options_.disk_bytes);
}

TEST_F(TieredStoreTest, AFullFileSystemEvictsLikeAFullTier) {
  volume_->set_faults({.capacity_bytes = 16 * kBlock});
  put_cold(Chain(1, 16, kBlock));
  const Chain later(100, 8, kBlock);
  put_cold(later);
  EXPECT_EQ(later.count_in(*store_), 8U);
  EXPECT_TRUE(fails_with(save_content(*store_, "docs", some_content(17, kBlock, 1)),
                         ErrorCode::kExhausted, "No space"));
}

TEST_F(TieredStoreTest, PinsAndRecordsOutliveEvictionRestartAndALowerLimit) {
  const Chain filler(1000, 60, kBlock), chain(1, 4, kBlock);
  const Content content = some_content(4, kBlock, 1);
  put_cold(filler);
  chain.put_in(*store_);
  for (const Status& status : store_->set_pinned(chain.keys, true)) must(status);
  must(save_content(*store_, "docs", content));
  options_.disk_bytes = 10 * kBlock;
  restart();
  put_cold(Chain(2000, 60, kBlock));
  EXPECT_EQ(stats().disk.used_bytes, options_.disk_bytes);
  EXPECT_EQ(chain.count_in(*store_), 4U);
  EXPECT_EQ(must(store_->remove({{content_key(content.blocks[0])}})), 0U);
  EXPECT_TRUE(must(load_content(*store_, "docs")) == content);

  for (const Status& status : store_->set_pinned(chain.keys, false)) must(status);
  must(store_->remove_record("docs"));
  EXPECT_EQ(stats().pinned_bytes, 0U);
  EXPECT_TRUE(
      fails_with(get_one(*store_, content_key(content.blocks[0]), kBlock), ErrorCode::kNotFound));
}

TEST_F(TieredStoreTest, APutUnderAContentKeyCannotSpoilARecord) {
  const Content content = some_content(1, kBlock, 1);
  const Buffer wrong = some_bytes(kBlock, 2);
  must(store_->put({{{content_key(content.blocks[0]), wrong}}}, Backlog::kWait)[0]);
  must(store_->flush());
  must(save_content(*store_, "docs", content));
  EXPECT_TRUE(must(load_content(*store_, "docs")) == content);
}

TEST_F(TieredStoreTest, ManyThreadsNeverSeeWrongBytes) {
  const auto work = [&](int thread) {
    for (int round = 0; round < 150; ++round) {
      const int group = (round * 7 + thread) % 40;
      const Chain chain(group * 10 + 1, 6, (group % 5 + 1) * 6000);
      std::ignore = store_->put(chain.puts, round % 2 == 0 ? Backlog::kDrop : Backlog::kWait);
      must(store_->lookup(chain.keys));
      chain.count_in(*store_);
      store_->release(store_->lease(chain.keys).id);
      if (round % 9 == 0) must(store_->remove(chain.keys));
      if (round % 5 != 0) continue;
      must(save_content(*store_, "docs", some_content(3, kBlock, round % 3)));
      const Content read = must(load_content(*store_, "docs"));
      EXPECT_TRUE(read == some_content(3, kBlock, read.manifest.back() - '0'));
    }
  };
  std::vector<std::future<void>> threads(4);
  for (int i = 0; i < 4; ++i) threads[i] = std::async(std::launch::async, work, i);
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(stats().damaged_blocks, 0U);
}

// Keeps blocks in a map, and hands them back cut in two.
class MapRemote final : public RemoteTier {
 public:
  size_t lookup(std::span<const Key> chain) override {
    return std::ranges::find_if(chain, [&](const Key& key) { return !blocks.contains(key); }) -
           chain.begin();
  }
  void fetch(std::span<const Key> keys,
             const std::function<void(size_t, const RemoteBlock&)>& deliver) override {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!blocks.contains(keys[i])) continue;
      const auto& [checksum, bytes] = blocks[keys[i]];
      deliver(i, {keys[i], checksum, {Bytes(bytes).first(5), Bytes(bytes).subspan(5)}});
    }
  }
  void store(std::span<const RemoteBlock> sent) override {
    for (const RemoteBlock& block : sent) {
      Buffer bytes;
      for (const Bytes part : block.parts) bytes.insert(bytes.end(), part.begin(), part.end());
      blocks[block.key] = {block.checksum, bytes};
    }
  }

  std::map<Key, std::pair<uint64_t, Buffer>> blocks;
};

TEST_F(TieredStoreTest, TwoStoresShareAPrefixThroughTheRemoteTierAndVerifyIt) {
  const auto remote = std::make_shared<MapRemote>();
  options_.remote = remote;
  restart();
  const Chain chain(1, 100, kBlock);
  for (size_t start = 0; start < 100; start += 10) {
    std::ignore = store_->put(std::span(chain.puts).subspan(start, 10), Backlog::kWait);
    must(store_->flush());
  }
  remote->blocks.at(chain.keys[50]).second[9] ^= std::byte{1};

  const auto other = must(TieredStore::open(std::make_shared<FakeVolume>(), options_));
  EXPECT_EQ(must(other->lookup(chain.keys)), 100U);
  EXPECT_EQ(chain.count_in(*other), 99U);
  EXPECT_EQ(must(other->stats()).remote_hits, 99U);
}

TEST(TieredFolderTest, LargestBlockFitsAmongSmallPinnedOnesAndSurvivesARestart) {
  const StoreFolder folder;
  const TierOptions options{.dram_bytes = 72 * kMiB, .disk_bytes = 72 * kMiB};
  auto store = must(TieredStore::open(folder.path, options));
  const Chain large(1, 1, kMaxBlockBytes);
  std::vector<Key> pinned;
  for (int i = 0; i < 64; ++i) {
    const Chain small(100 + i, 1, 4 * kKiB);
    small.put_in(*store);
    Chain(200 + i, 1, kMiB).put_in(*store);
    pinned.push_back(small.keys[0]);
  }
  for (const Status& status : store->set_pinned(pinned, true)) must(status);
  must(store->flush());
  const Lease lease = store->lease(pinned);
  large.put_in(*store);
  EXPECT_EQ(large.count_in(*store), 1U);

  store.reset();
  EXPECT_LE(std::filesystem::file_size(folder.first_block_file()), options.disk_bytes);
  store = must(TieredStore::open(folder.path, options));
  EXPECT_EQ(large.count_in(*store), 1U);
  EXPECT_EQ(must(store->lookup(pinned)), 64U);
}

TEST(TieredFolderTest, AHitOfAHundredThousandTokensIsOneCall) {
  const StoreFolder folder;
  const auto store =
      must(TieredStore::open(folder.path, {.dram_bytes = 4 * kMiB, .disk_bytes = 32 * kMiB}));
  const Chain chain(1, 100'000 / 16, 4 * kKiB);
  chain.put_in(*store);
  must(store->flush());
  EXPECT_EQ(must(store->lookup(chain.keys)), chain.keys.size());
  EXPECT_EQ(chain.count_in(*store), chain.keys.size());
}

TEST(TieredFolderTest, CommandsReadBesideAServerAndAreToldNotToWrite) {
  const StoreFolder folder;
  const TierOptions options{.dram_bytes = kMiB, .disk_bytes = kMiB};
  const Content content = some_content(2, 5000, 1);
  const auto command = must(open_folder_store(folder.path));
  {
    const auto server = must(TieredStore::open(folder.path, options));
    must(save_content(*server, "docs", content));
    EXPECT_TRUE(is_served(folder.path));
    EXPECT_TRUE(must(load_content(*command, "docs")) == content);
    EXPECT_TRUE(fails_with(command->remove_record("docs"), ErrorCode::kIo, "a server owns"));
    EXPECT_TRUE(
        fails_with(TieredStore::open(folder.path, options), ErrorCode::kIo, "a server owns"));
  }
  must(command->remove_record("docs"));
}

}  // namespace
}  // namespace kvkeep
