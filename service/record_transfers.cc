// A record's way to the server. It is one call, so that it ends with this process.
#include "kvstore/checked_copy.h"
#include "service/batches.h"
#include "service/connection.h"

namespace kvkeep {
namespace {

class RemoteWriter final : public RecordWriter {
 public:
  explicit RemoteWriter(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)),
        call_(connection_->channel->stream("WriteRecord", Pace::kDurable)),
        stream_(*call_) {}

  Status begin(std::string_view name) {
    v1::WriteRecordRequest request;
    request.set_name(std::string(name));
    stream_.write(request);
    return await_answer();
  }

  Status add(std::span<const Bytes> blocks) override {
    for (const Bytes block : blocks) KV_TRY(check_block_size(block.size()));
    for (const BatchRange& window : split_batches(blocks, kWindowBytes, std::ranges::size)) {
      KV_TRY(connection_->attachment ? add_staged(window.of(blocks))
                                     : add_streamed(window.of(blocks)));
    }
    return {};
  }

  Status commit(std::string_view manifest) override {
    KV_TRY(check_manifest(manifest));
    v1::WriteRecordRequest request;
    request.set_commit(std::string(manifest));
    stream_.write(request);
    return await_answer();
  }

 private:
  Status add_staged(std::span<const Bytes> blocks) {
    const std::lock_guard lock(connection_->staging_mutex);
    KV_TRY(connection_->check_staging());
    v1::WriteRecordRequest request;
    v1::RecordBlocks& message = *request.mutable_add();
    size_t offset = 0;
    for (const Bytes block : blocks) {
      message.add_sizes(block.size());
      std::byte* const place =
          stage(*connection_->attachment, block.size(), offset, *message.mutable_staged());
      message.add_checksums(copy_block_cached(Key{}, block, place));
    }
    stream_.write(request);
    return await_answer();
  }

  Status add_streamed(std::span<const Bytes> blocks) {
    v1::WriteRecordRequest request;
    for (const Bytes block : blocks) {
      request.mutable_add()->add_sizes(block.size());
      request.mutable_add()->add_checksums(block_checksum(Key{}, block));
    }
    stream_.write(request);
    DataWriter data(stream_);
    for (const Bytes block : blocks) data.write(block);
    data.finish();
    return await_answer();
  }

  // Also tells why a write failed.
  Status await_answer() {
    if (v1::Empty answer; stream_.read(answer)) return {};
    if (!std::exchange(finished_, true)) KV_TRY(call_->finish());
    return fail(ErrorCode::kIo, "the writing of this record has ended");
  }

  std::shared_ptr<Connection> connection_;
  std::unique_ptr<StreamCall> call_;
  TypedStream<v1::Empty, v1::WriteRecordRequest> stream_;
  bool finished_ = false;
};

}  // namespace

Result<std::unique_ptr<RecordWriter>> begin_record(std::shared_ptr<Connection> connection,
                                                   std::string_view name) {
  auto writer = std::make_unique<RemoteWriter>(std::move(connection));
  KV_TRY(writer->begin(name));
  return writer;
}

}  // namespace kvkeep
