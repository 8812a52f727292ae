// The C++ client against a server, through shared memory and over TCP.
#include <fstream>

#include "service/limits.h"
#include "service/shared_folder.h"
#include "service/stop_watchdog.h"
#include "tests/service/test_server.h"

namespace kvkeep {
namespace {

// Flips a bit in the pool's copy of `block`, as failing memory would. The one server's pool is the
// only one that is mapped for writing.
void spoil_in_dram(const Buffer& block) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char *start = nullptr, *end = nullptr;
    if (line.find("kvkeep-pool") == std::string::npos || line.find(" rw-s ") == std::string::npos ||
        std::sscanf(line.c_str(), "%p-%p", &start, &end) != 2) {
      continue;
    }
    auto* copy = static_cast<char*>(memmem(start, end - start, block.data(), block.size()));
    ASSERT_NE(copy, nullptr);
    *copy ^= 1;
  }
}

class ClientTest : public testing::TestWithParam<bool> {
 protected:
  TestServer server_;
  const std::unique_ptr<Client> client_ = server_.connect(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, ClientTest, testing::Bool(),
                         [](const auto& info) { return info.param ? "Tcp" : "Unix"; });

TEST_P(ClientTest, BlocksOfAllSizesComeBackFromDramAndFromDisk) {
  for (const size_t bytes : {size_t{1}, 4 * kKiB + 1, kChunkBytes, 5 * kMiB + 3, kMaxBlockBytes}) {
    const Chain chain(bytes, bytes == kMaxBlockBytes ? 1 : 5, bytes);
    chain.put_in(*client_);
    EXPECT_EQ(must(client_->lookup(chain.keys)), chain.keys.size());
    EXPECT_EQ(chain.count_in(*client_), chain.keys.size());
    must(client_->flush());
    must(client_->drop_memory_tiers());
    EXPECT_EQ(chain.count_in(*client_), chain.keys.size());
    must(client_->remove(chain.keys));
  }
  const StoreStats stats = must(client_->stats());
  EXPECT_EQ(stats.dram.hits, 21U);
  EXPECT_EQ(stats.disk.hits, 21U);
  EXPECT_EQ(stats.leases, 0U);
  EXPECT_FALSE(stats.io_path.empty());
}

TEST_P(ClientTest, EachBlockOfABatchHasItsOwnResult) {
  Chain chain(1, 4, 1000);
  chain.puts[1].bytes = {};
  const std::vector<Status> put = client_->put(chain.puts, Backlog::kDrop);
  EXPECT_TRUE(fails_with(put[1], ErrorCode::kInvalid));
  EXPECT_EQ(std::ranges::count_if(put, &Status::ok), 3);
  EXPECT_EQ(must(client_->lookup(chain.keys)), 1U);

  std::vector<Buffer> into = {Buffer(1000), Buffer(1000), Buffer(999), Buffer(2000)};
  std::vector<BlockGet> gets;
  for (size_t i = 0; i < into.size(); ++i) gets.push_back({chain.keys[i], into[i]});
  const std::vector<Result<size_t>> got = client_->get(gets);
  EXPECT_TRUE(fails_with(got[1], ErrorCode::kNotFound));
  EXPECT_TRUE(fails_with(got[2], ErrorCode::kInvalid, "buffer"));
  into[3].resize(must(got[3]));
  EXPECT_TRUE(got[0].ok() && into[0] == chain.bytes[0] && into[3] == chain.bytes[3]);
  EXPECT_TRUE(client_->get({}).empty() && client_->put({}, Backlog::kDrop).empty());
}

TEST_P(ClientTest, BatchesBeyondARequestsLimitAreSplit) {
  const Chain chain(1, kMaxBatchKeys + 10, 100);
  chain.put_in(*client_);
  EXPECT_EQ(must(client_->lookup(chain.keys)), chain.keys.size());
  EXPECT_EQ(chain.count_in(*client_), chain.keys.size());
  EXPECT_EQ(std::ranges::count_if(client_->set_pinned(chain.keys, true), &Status::ok),
            std::ssize(chain.keys));
  EXPECT_EQ(must(client_->remove(std::span(chain.keys).subspan(5))), chain.keys.size() - 5);
  EXPECT_EQ(must(client_->lookup(chain.keys)), 5U);
}

TEST_P(ClientTest, ABlockInAFragmentedPoolIsJoined) {
  TestServer small({.dram_bytes = kMiB});
  const auto client = small.connect(GetParam());
  const Chain filler(1, 256, 4 * kKiB);
  filler.put_in(*client);
  for (size_t i = 0; i < 256; i += 2) must(client->remove({&filler.keys[i], 1}));
  const Chain scattered(1000, 2, 20 * kKiB + 7);
  scattered.put_in(*client);
  EXPECT_EQ(scattered.count_in(*client), 2U);
}

TEST_P(ClientTest, RecordsAreWrittenReadListedAndRemoved) {
  const Content small = some_content(3, 100, 1), large = some_content(5, 3 * kMiB + 1, 2);
  must(save_content(*client_, "\xff name", small));
  must(save_content(*client_, "b", small));
  must(save_content(*client_, "b", large));
  must(save_content(*client_, "empty", {}));
  EXPECT_TRUE(must(load_content(*client_, "\xff name")) == small);
  EXPECT_TRUE(must(load_content(*client_, "b")) == large);
  EXPECT_EQ(must(client_->list_records()).size(), 3U);
  must(client_->remove_record("b"));
  EXPECT_TRUE(fails_with(client_->find_record("b"), ErrorCode::kNotFound));
  EXPECT_TRUE(fails_with(client_->begin_record(""), ErrorCode::kInvalid));
  EXPECT_TRUE(fails_with(save_content(*client_, "a", {std::string(5 * kMiB, 'm')}),
                         ErrorCode::kInvalid, "manifest"));
}

TEST_P(ClientTest, ARecordThatIsSpoiledInDramComesFromDisk) {
  const Content content = some_content(3, 64 * kKiB, 1);
  must(save_content(*client_, "a", content));
  must(load_content(*client_, "a"));
  spoil_in_dram(content.blocks[1]);
  EXPECT_TRUE(must(load_content(*client_, "a")) == content);
  const StoreStats stats = must(client_->stats());
  EXPECT_EQ(stats.damaged_blocks, 1U);
  EXPECT_EQ(stats.disk.hits, 4U);
}

TEST_P(ClientTest, ASpoiledBlockWithNoOtherCopyCanBePutAgain) {
  server_.stop();
  const TestServer diskless({.dram_bytes = kMiB});
  const auto client = diskless.connect(GetParam());
  const Chain chain(1, 3, 64 * kKiB);
  chain.put_in(*client);
  spoil_in_dram(chain.bytes[2]);
  EXPECT_EQ(chain.count_in(*client), 2U);
  EXPECT_EQ(must(client->lookup(chain.keys)), 2U);
  chain.put_in(*client);
  EXPECT_EQ(chain.count_in(*client), 3U);
  EXPECT_EQ(must(client->clear(false)), 3U);
}

TEST_P(ClientTest, EqualRecordsOfTwoCommitsDiffer) {
  must(save_content(*client_, "a", {}));
  const Record first = must(client_->find_record("a"));
  EXPECT_TRUE(must(client_->list_records())[0] == first);
  must(save_content(*client_, "a", {}));
  EXPECT_NE(must(client_->find_record("a")).commit_id, first.commit_id);
}

TEST_P(ClientTest, AnAbandonedOrRefusedRecordLeavesTheOldOne) {
  TestServer small({.dram_bytes = 4 * kMiB, .disk_bytes = 8 * kMiB});
  const auto client = small.connect(GetParam());
  const Content old = some_content(4, kMiB, 1);
  must(save_content(*client, "name", old));
  must(add_blocks(*must(client->begin_record("name")), some_content(2, kMiB, 2)));
  EXPECT_TRUE(
      fails_with(save_content(*client, "name", some_content(20, kMiB, 3)), ErrorCode::kExhausted));
  EXPECT_TRUE(eventually([&] { return must(client->stats()).pinned_bytes == 4 * kMiB; }));
  EXPECT_TRUE(must(load_content(*client, "name")) == old);
}

TEST_P(ClientTest, ItFailsWhileTheServerIsAwayAndReconnectsByItself) {
  const Chain chain(1, 4, 64 * kKiB);
  chain.put_in(*client_);
  server_.stop();
  EXPECT_TRUE(fails_with(client_->lookup(chain.keys), ErrorCode::kIo));
  EXPECT_TRUE(fails_with(client_->put(chain.puts, Backlog::kDrop)[3], ErrorCode::kIo));
  EXPECT_EQ(chain.count_in(*client_), 0U);
  server_.start();
  EXPECT_TRUE(eventually([&] { return chain.count_in(*client_) == 4; }));
}

TEST_P(ClientTest, ThreadsShareAClientThroughRestarts) {
  std::atomic<size_t> hits = 0;
  std::vector<std::jthread> threads(4);
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([&, thread](const std::stop_token& stop) {
      const Chain chain(1 + thread * 100, 10, kMiB + thread);
      while (!stop.stop_requested()) {
        std::ignore = client_->remove(chain.keys);
        std::ignore = client_->put(chain.puts, Backlog::kDrop);
        std::ignore = save_content(*client_, "shared", some_content(1, kKiB, thread));
        hits += chain.count_in(*client_);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
  }
  for (int restart = 0; restart < 3; ++restart) {
    if (restart > 0) {
      server_.stop();
      server_.start();
    }
    EXPECT_TRUE(eventually([&, before = hits.load()] { return hits > before + 80; }));
  }
}

TEST(Client, AWrongTokenIsRefused) {
  const TestServer server;
  EXPECT_TRUE(fails_with(server.connect(true, "wrong")->ping(), ErrorCode::kInvalid, "token"));
  EXPECT_TRUE(fails_with(server.connect(true, "a\nb")->ping(), ErrorCode::kInvalid, "printable"));
}

TEST(StopWatchdog, EndsTheProcessOnlyOnceTheWritesStandStill) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto stop_slowly = [] {
    const auto progress = std::make_shared<std::atomic<uint64_t>>();
    const std::jthread watchdog = exit_if_stuck(progress, std::chrono::milliseconds(400));
    for (; *progress < 600; ++*progress) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::fputs("stuck now\n", stderr);
    pause();
  };
  EXPECT_EXIT(stop_slowly(), testing::ExitedWithCode(1), "stuck now.*giving up the backlog");
}

TEST(SharedFolder, FollowsAServerThatComesAndGoes) {
  TestServer server;
  server.stop();
  const auto store = must(open_shared_folder(server.folder.path));
  const Content first = some_content(2, kKiB, 1), second = some_content(2, kKiB, 2);
  must(save_content(*store, "alone", first));
  server.start();
  must(save_content(*store, "served", second));
  EXPECT_TRUE(must(load_content(*store, "alone")) == first);
  EXPECT_EQ(must(server.connect()->stats()).disk.hits, 2U);
  server.stop();
  must(store->remove_record("alone"));
  EXPECT_TRUE(must(load_content(*store, "served")) == second);
}

}  // namespace
}  // namespace kvkeep
