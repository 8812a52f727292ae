#include "kvstore/disk/direct_writer.h"

#include <algorithm>

#include "kvstore/disk/posix.h"

namespace kvkeep {
namespace {

constexpr uint64_t kBatchBytes = uint64_t{16} << 20;

// Copies blocks into aligned memory, and hands them on a batch at a time.
class Batcher {
 public:
  using Write = std::function<Status(std::span<const NewBlock>, BlockIo&)>;

  explicit Batcher(Volume& volume)
      : memory_(Mapping::create(kMaxBlockBytes)),
        io_(volume.make_queue({}), BlockIo::Padding::kToPage) {}

  Status run(std::span<const BlockPut> blocks, const Write& write) {
    KV_TRY(memory_);
    std::byte* const base = memory_->bytes().data();
    const std::vector<Origin> origins = origins_of(blocks);
    for (size_t i = 0; i < blocks.size();) {
      std::vector<NewBlock> batch;
      for (uint64_t used = 0; i < blocks.size(); ++i) {
        const auto& [key, bytes, link] = blocks[i];
        const uint64_t end = used + round_up_to_page(bytes.size());
        if (used > 0 && end > kBatchBytes) break;
        batch.push_back(
            {key, copy_block(key, bytes, base + used), origins[i], {base, {{used, bytes.size()}}}});
        std::fill(base + used + bytes.size(), base + end, std::byte{});
        used = end;
      }
      KV_TRY(write(batch, io_));
    }
    return {};
  }

 private:
  const Result<Mapping> memory_;
  BlockIo io_;
};

class DiskRecordWriter final : public RecordWriter {
 public:
  DiskRecordWriter(std::string_view name, OpenDisk open) : name_(name), open_(std::move(open)) {}
  ~DiskRecordWriter() override {
    if (disk_) disk_->abandon(draft_);
  }

  Status add(std::span<const Bytes> blocks) override {
    KV_TRY(usable_);
    return usable_ = write(blocks);
  }

  Status commit(std::string_view manifest) override {
    KV_TRY(
        std::exchange(usable_, fail(ErrorCode::kInvalid, "the writer of '{}' has ended", name_)));
    KV_TRY(check_manifest(manifest));
    KV_TRY(begin());
    draft_.record.manifest = manifest;
    KV_TRY(disk_->commit(draft_));
    batcher_.reset();
    disk_.reset();  // Lets the next command write.
    return {};
  }

 private:
  Status begin() {
    if (disk_) return {};
    KV_ASSIGN(disk_, open_());
    draft_ = disk_->begin_record(name_);
    batcher_.emplace(disk_->volume());
    return {};
  }

  Status write(std::span<const Bytes> blocks) {
    if (draft_.record.blocks.size() + blocks.size() > kMaxRecordBlocks) {
      return fail(ErrorCode::kInvalid, "a record has at most {} blocks", kMaxRecordBlocks);
    }
    std::vector<BlockPut> puts;
    for (const Bytes bytes : blocks) {
      KV_TRY(check_block_size(bytes.size()));
      puts.push_back({content_key(bytes), bytes});
    }
    if (puts.empty()) return {};
    KV_TRY(begin());
    return batcher_->run(puts, [&](std::span<const NewBlock> batch, BlockIo& io) {
      return disk_->add(draft_, batch, io);
    });
  }

  const std::string name_;
  const OpenDisk open_;
  Status usable_;
  std::shared_ptr<DiskTier> disk_;
  DiskTier::Draft draft_;
  std::optional<Batcher> batcher_;
};

}  // namespace

Result<std::unique_ptr<RecordWriter>> make_record_writer(std::string_view name, OpenDisk open) {
  KV_TRY(check_record_name(name));
  return std::make_unique<DiskRecordWriter>(name, std::move(open));
}

std::vector<Status> put_on_disk(DiskTier& disk, std::span<const BlockPut> blocks) {
  std::vector<Status> results;
  const Status status =
      Batcher(disk.volume()).run(blocks, [&](std::span<const NewBlock> batch, BlockIo& io) {
        for (Status& result : disk.write(batch, io)) results.push_back(std::move(result));
        return Status();
      });
  results.resize(blocks.size(), status);
  return results;
}

}  // namespace kvkeep
