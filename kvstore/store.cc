#include "kvstore/store.h"

namespace kvkeep {

Status read_record(Store& store, std::string_view name,
                   const std::function<Status(const Record&)>& read) {
  KV_ASSIGN(Record record, store.find_record(name));
  while (true) {
    Status status = read(record);
    if (status.ok() || status.error().code != ErrorCode::kNotFound) return status;
    KV_ASSIGN(Record current, store.find_record(name));
    if (current == record) return Error{ErrorCode::kDamaged, status.error().message};
    record = std::move(current);
  }
}

Status get_all(Store& store, std::span<const BlockGet> blocks) {
  for (const Result<size_t>& result : store.get(blocks)) KV_TRY(result);
  return {};
}

Status check_block_size(size_t bytes) {
  if (bytes > 0 && bytes <= kMaxBlockBytes) return {};
  return fail(ErrorCode::kInvalid, "a block has 1 to {} bytes, not {}", kMaxBlockBytes, bytes);
}

Status check_buffer_size(size_t buffer_bytes, size_t block_bytes) {
  if (buffer_bytes >= block_bytes) return {};
  return fail(ErrorCode::kInvalid, "a block of {} bytes doesn't fit a buffer of {}", block_bytes,
              buffer_bytes);
}

Status check_record_name(std::string_view name) {
  if (!name.empty() && name.size() <= kMaxNameBytes) return {};
  return fail(ErrorCode::kInvalid, "a name has 1 to {} bytes, not {}", kMaxNameBytes, name.size());
}

Status check_manifest(std::string_view manifest) {
  if (manifest.size() <= kMaxManifestBytes) return {};
  return fail(ErrorCode::kInvalid, "a manifest has at most {} bytes, not {}", kMaxManifestBytes,
              manifest.size());
}

}  // namespace kvkeep
