#include <algorithm>

#include "service/handlers.h"

namespace kvkeep {

Status Handlers::write_record(Stream<v1::WriteRecordRequest, v1::Empty>& stream) {
  v1::WriteRecordRequest request;
  if (!stream.read(request) || !request.has_name()) {
    return fail(ErrorCode::kInvalid, "a record starts with its name");
  }
  KV_ASSIGN(const auto writer, store_.begin_record(request.name()));
  while (stream.write({}) && stream.read(request)) {
    if (request.has_commit()) {
      KV_TRY(writer->commit(request.commit()));
      return stream.write({}) ? Status() : stream_ended();
    }
    if (!request.has_add()) return fail(ErrorCode::kInvalid, "expected blocks or a commit");
    KV_TRY(add_to_record(*writer, request.add(), stream));
  }
  return fail(ErrorCode::kInvalid, "the record ends before its commit");
}

// Staged blocks are copied first too: a key must be the hash of the very bytes that are stored.
Status Handlers::add_to_record(RecordWriter& writer, const v1::RecordBlocks& request,
                               Stream<v1::WriteRecordRequest, v1::Empty>& stream) {
  if (std::cmp_greater(request.sizes_size(), kMaxBatchKeys) ||
      request.sizes_size() != request.checksums_size()) {
    return fail(ErrorCode::kInvalid, "a request has at most {} blocks, each with a checksum",
                kMaxBatchKeys);
  }
  KV_TRY(check_sizes(request.sizes(), request.sizes_size()));
  std::optional<StagedBlocks> staged;
  if (request.has_staged()) {
    KV_ASSIGN(staged, find_staged(request.staged(), request.sizes()));
  }
  DataReader data(stream);
  const auto read = [&](size_t index, std::span<std::byte> into) -> Status {
    if (staged) {
      std::ranges::copy(staged->blocks[index], into.begin());
    } else {
      KV_TRY(data.read(into.data(), into.size()));
    }
    if (block_checksum(Key{}, into) == request.checksums(index)) return {};
    return fail(ErrorCode::kDamaged, "a block changed on its way to the server");
  };
  KV_TRY(
      arrivals_.receive(as_span(request.sizes()), read,
                        [&](size_t, std::span<const Bytes> blocks) { return writer.add(blocks); }));
  return data.finish();
}

Status Handlers::find_record(const v1::Name& request, v1::Record& response) {
  KV_TRY(check_record_name(request.name()));
  KV_ASSIGN(const Record record, store_.find_record(request.name()));
  response = to_message(record);
  return {};
}

Status Handlers::list_records(Stream<v1::Empty, v1::Record>& stream) {
  KV_ASSIGN(const std::vector<Record> records, store_.list_records());
  for (const Record& record : records) {
    if (!stream.write(to_message(record))) return stream_ended();
  }
  return {};
}

Status Handlers::remove_record(const v1::Name& request) {
  KV_TRY(check_record_name(request.name()));
  return store_.remove_record(request.name());
}

}  // namespace kvkeep
