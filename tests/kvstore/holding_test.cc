// Holds, clearing, and writes that never end.
#include "kvstore/folder_store.h"
#include "kvstore/tiered_store.h"
#include "tests/kvstore/fake_volume.h"
#include "tests/kvstore/store_testing.h"

namespace kvkeep {
namespace {

using namespace std::chrono_literals;

constexpr size_t kHeldBlock = 16 * kKiB;

class HoldingTest : public testing::Test {
 protected:
  ~HoldingTest() override { volume_->set_faults({}); }

  void open(uint64_t disk_blocks, std::chrono::milliseconds write_deadline = 1h) {
    store_ = must(TieredStore::open(volume_, {.dram_bytes = 32 * kHeldBlock,
                                              .disk_bytes = disk_blocks * kHeldBlock,
                                              .hold_time = 1h,
                                              .write_deadline = write_deadline}));
  }

  // With blocks that are used, which eviction prefers to any that are not.
  void flood() {
    for (int round = 0; round < 100; ++round) {
      const Chain chain(next_number_ += 4, 4, kHeldBlock);
      chain.put_in(*store_);
      chain.count_in(*store_);
      must(store_->flush());
    }
  }

  const std::shared_ptr<FakeVolume> volume_ = std::make_shared<FakeVolume>();
  std::unique_ptr<TieredStore> store_;
  uint64_t next_number_ = 1000;
};

TEST_F(HoldingTest, APrefixLargerThanDramIsHeldOnDiskUntilTheTimeIsUp) {
  open(64);
  const Chain chain(1, 48, kHeldBlock);
  chain.put_in(*store_);
  must(store_->flush());
  EXPECT_EQ(store_->hold(chain.keys).blocks, 48U);
  flood();
  EXPECT_EQ(must(store_->lookup(chain.keys)), 48U);
  volume_->advance_time(2h);
  flood();
  EXPECT_LT(must(store_->lookup(chain.keys)), 48U);
  EXPECT_EQ(must(store_->stats()).expired_leases, 1U);
}

TEST_F(HoldingTest, HoldsShareBlocksAndLeaveAQuarterOfDramFree) {
  open(0);
  const Chain chain(1, 30, kHeldBlock);
  chain.put_in(*store_);
  const PrefixHold first = store_->hold(chain.keys), second = store_->hold(chain.keys);
  EXPECT_EQ(first.blocks, 24U);
  EXPECT_EQ(second.blocks, 24U);
  store_->release(first.id);
  flood();
  EXPECT_GE(must(store_->lookup(chain.keys)), 24U);
  EXPECT_EQ(store_->hold({{some_key(99)}}).id, 0U);
}

TEST_F(HoldingTest, HoldsLeaveAQuarterOfTheDiskThatRecordsAndPinsDoNotTake) {
  open(128);
  must(save_content(*store_, "removed", some_content(8, kHeldBlock, 1)));
  must(save_content(*store_, "kept", some_content(92, kHeldBlock, 2)));
  must(store_->remove_record("removed"));
  const Chain pinned(1, 4, kHeldBlock), chain(100, 32, kHeldBlock);
  pinned.put_in(*store_);
  for (const Status& status : store_->set_pinned(pinned.keys, true)) must(status);
  chain.put_in(*store_);
  must(store_->flush());
  store_->drop_memory_tiers();
  EXPECT_EQ(must(store_->stats()).pinned_bytes, 96 * kHeldBlock);

  EXPECT_EQ(store_->hold(chain.keys).blocks, 24U);
  EXPECT_EQ(store_->hold(pinned.keys).blocks, 4U);
  must(save_content(*store_, "new", some_content(8, kHeldBlock, 3)));
  EXPECT_EQ(must(store_->lookup(chain.keys)), 24U);
}

TEST_F(HoldingTest, APinGetsTheRoomOfAHoldWhoseTimeIsUp) {
  open(8);
  const Chain held(1, 6, kHeldBlock), wanted(100, 1, 4 * kHeldBlock);
  held.put_in(*store_);
  must(store_->flush());
  EXPECT_EQ(store_->hold(held.keys).blocks, 6U);
  wanted.put_in(*store_);
  EXPECT_TRUE(fails_with(store_->set_pinned(wanted.keys, true)[0], ErrorCode::kExhausted));
  must(store_->flush());
  volume_->advance_time(2h);
  must(store_->set_pinned(wanted.keys, true)[0]);
  EXPECT_EQ(must(store_->stats()).pinned_bytes, 4 * kHeldBlock);
}

TEST_F(HoldingTest, AStuckWriteFailsThoseWhoWaitForItAndNoReader) {
  open(128, 160ms);
  const Chain early(1, 4, kHeldBlock), late(100, 40, kHeldBlock);
  early.put_in(*store_);
  ASSERT_TRUE(eventually([&] { return store_->flush().ok(); }));
  store_->drop_memory_tiers();
  volume_->set_faults({.writes_stuck = true});
  EXPECT_TRUE(fails_with(store_->put(late.puts, Backlog::kWait).back(), ErrorCode::kIo, "write"));
  EXPECT_TRUE(fails_with(store_->flush(), ErrorCode::kIo, "within 160 ms"));
  EXPECT_TRUE(fails_with(store_->remove({{some_key(99)}}), ErrorCode::kIo));
  EXPECT_TRUE(
      fails_with(save_content(*store_, "a", some_content(1, kHeldBlock, 1)), ErrorCode::kIo));
  EXPECT_EQ(early.count_in(*store_), 4U);

  volume_->set_faults({});
  EXPECT_TRUE(eventually([&] { return store_->flush().ok(); }));
  EXPECT_EQ(must(store_->stats()).disk.blocks, 4U + 16U);
}

TEST_F(HoldingTest, ClearingTakesTheBacklogToo) {
  open(128);
  const Chain chain(1, 20, kHeldBlock);
  chain.put_in(*store_, Backlog::kDrop);
  EXPECT_EQ(must(store_->clear(false)), 20U);
  must(store_->flush());
  EXPECT_EQ(chain.count_in(*store_), 0U);
}

TEST(Clearing, AFolderKeepsItsRecordsAndGivesBackTheRest) {
  const StoreFolder folder;
  EXPECT_EQ(must(clear_folder_store(folder.path, false)), 0U);
  EXPECT_FALSE(std::filesystem::exists(folder.path));
  const auto store = must(open_folder_store(folder.path));
  const Content content = some_content(2, kHeldBlock, 1);
  must(save_content(*store, "kept", content));
  const Chain chain(1, 5, kHeldBlock);
  chain.put_in(*store);
  must(store->set_pinned({&chain.keys[2], 1}, true)[0]);
  EXPECT_EQ(must(clear_folder_store(folder.path, false)), 4U);
  EXPECT_EQ(chain.count_in(*store), 1U);
  EXPECT_EQ(must(clear_folder_store(folder.path, true)), 1U);
  EXPECT_TRUE(must(load_content(*store, "kept")) == content);
  EXPECT_EQ(std::filesystem::file_size(folder.first_block_file()), 2 * kHeldBlock);
}

}  // namespace
}  // namespace kvkeep
