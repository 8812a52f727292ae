#include <algorithm>
#include <utility>

#include "compress/context_record.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

constexpr size_t kBlockBytes = size_t{4} << 20;
constexpr size_t kSaveBatchBytes = 8 * kBlockBytes;

// Streams segments from a device into blocks, so that the host never holds more than a batch.
class SegmentWriter {
 public:
  SegmentWriter(Device& device, RecordWriter& writer, size_t total_bytes, const Progress& progress)
      : device_(device),
        writer_(writer),
        progress_(progress),
        total_bytes_(total_bytes),
        batch_(std::min(total_bytes, kSaveBatchBytes)) {}

  Status add(const SegmentView& view) {
    // An exact segment may have room to grow, with another sequence's entries in it.
    const Piece piece = whole(view);
    KV_ASSIGN(const std::vector<Segment> trimmed, repack_pieces(device_, {&piece, 1}));
    const std::byte* next = trimmed.front().view.data;

    // The zeroed padding up to the stride is a part of the new segment's allocation.
    for (size_t left = segment_stride(trimmed.front().view); left > 0;) {
      const size_t bytes = std::min(left, batch_.size() - used_);
      KV_TRY(device_.download(next, std::span(batch_).subspan(used_, bytes)));
      next += bytes;
      left -= bytes;
      used_ += bytes;
      if (used_ == batch_.size() || written_ + used_ == total_bytes_) KV_TRY(flush());
    }
    return {};
  }

 private:
  Status flush() {
    KV_TRY(add_blocks(writer_, std::span(batch_).first(used_)));
    written_ += std::exchange(used_, 0);
    return progress_("store", written_, total_bytes_);
  }

  Device& device_;
  RecordWriter& writer_;
  const Progress& progress_;
  size_t total_bytes_;
  std::vector<std::byte> batch_;
  size_t used_ = 0;
  size_t written_ = 0;
};

// Also lists the tables of bases that the index refers to.
ContextIndex index_of(const KvCache& cache, const ContextSource& source,
                      std::vector<const std::byte*>& tables) {
  ContextIndex index{.source = source};
  const int kv_heads = cache.shape().kv_heads;
  for (int head = 0; head < cache.layers() * kv_heads; ++head) {
    for (Segment& segment : cache.segments(head / kv_heads, head % kv_heads)) {
      int& table = index.tables.emplace_back(0);
      if (const std::byte* basis = std::exchange(segment.view.basis, nullptr)) {
        const std::byte* start = basis - basis_table_bytes(head, cache.shape().head_size);
        if (std::ranges::count(tables, start) == 0) tables.push_back(start);
        table = static_cast<int>(std::ranges::find(tables, start) - tables.begin()) + 1;
        KV_CHECK(table <= UINT8_MAX);
      }
      segment.view.data = nullptr;
      segment.view.slots = round_up(segment.view.entries, kSlotStep);
      index.segments.push_back(segment.view);
      index.heads.push_back(head);
    }
  }
  return index;
}

Status write_segments(const KvCache& cache, SegmentWriter writer) {
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      for (const Segment& segment : cache.segments(layer, head)) KV_TRY(writer.add(segment.view));
    }
  }
  return {};
}

}  // namespace

Status add_blocks(RecordWriter& writer, Bytes bytes) {
  std::vector<Bytes> blocks;
  for (size_t at = 0; at < bytes.size(); at += kBlockBytes) {
    blocks.push_back(bytes.subspan(at, std::min(kBlockBytes, bytes.size() - at)));
  }
  return writer.add(blocks);
}

Result<ContextSummary> write_context(RecordWriter& writer, ContextSummary summary,
                                     const ContextSource& source, const KvCache& cache,
                                     const Progress& progress) {
  KV_CHECK(std::ssize(source.ids) == cache.position());
  const HeadShape& shape = cache.shape();
  summary.tokens = cache.position();
  summary.files = static_cast<int>(source.files.size());
  summary.bytes = cache.bytes();
  summary.full_bytes =
      true_bytes(exact_format(shape), summary.tokens) * cache.layers() * shape.kv_heads;

  std::vector<const std::byte*> tables;
  const ContextIndex index = index_of(cache, source, tables);
  const size_t table_bytes = basis_table_bytes(cache.layers() * shape.kv_heads, shape.head_size);
  summary.basis_bytes = tables.size() * table_bytes;
  const std::string index_bytes = encode_index(index);
  const std::string manifest = encode_manifest(
      {summary, cache.layers(), shape.kv_heads, shape.head_size,
       static_cast<int>(index.segments.size()), index_bytes.size(), source.origin.size()});
  // What can't be read back must not replace what can.
  const Result<ContextManifest> decoded = decode_manifest(manifest);
  const Result<ContextIndex> checked =
      decoded.ok() ? decode_index(index_bytes, *decoded) : decoded.error();
  if (!checked.ok()) {
    return fail(ErrorCode::kInvalid, "the context {} can't be stored: {}",
                json_quoted(summary.name), checked.error().message);
  }

  const size_t total_bytes = total_stride(index.segments);
  KV_TRY(progress("store", 0, total_bytes));
  KV_TRY(add_blocks(writer, std::as_bytes(std::span(index_bytes))));
  KV_TRY(write_segments(cache, {cache.device(), writer, total_bytes, progress}));
  for (const std::byte* table : tables) {
    std::vector<std::byte> host(table_bytes);
    KV_TRY(cache.device().download(table, host));
    KV_TRY(add_blocks(writer, host));
  }
  KV_TRY(writer.commit(manifest));
  return summary;
}

Result<ContextSummary> save_context(Store& store, ContextSummary summary,
                                    const ContextSource& source, const KvCache& cache,
                                    const Progress& progress) {
  KV_ASSIGN(const std::unique_ptr<RecordWriter> writer, store.begin_record(summary.name));
  return write_context(*writer, std::move(summary), source, cache, progress);
}

}  // namespace kvkeep
