#include <utility>

#include "base/host_memory.h"
#include "base/machine.h"
#include "compress/chunked.h"
#include "compress/context_record.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

Result<ContextSummary> summary_of(const Result<Record>& record) {
  KV_TRY(record);
  KV_ASSIGN(ContextManifest manifest, manifest_of(*record));
  return std::move(manifest.summary);
}

// Takes the leading blocks that make up `bytes` from the list.
Result<std::span<const BlockRef>> take_section(std::span<const BlockRef>& blocks, size_t bytes) {
  size_t count = 0;
  size_t sum = 0;
  while (sum < bytes && count < blocks.size()) sum += blocks[count++].bytes;
  if (sum != bytes) return fail(ErrorCode::kDamaged, "its blocks don't add up to its size");
  return std::exchange(blocks, blocks.subspan(count)).first(count);
}

// Takes and reads them.
Result<Buffer> read_section(Store& store, std::span<const BlockRef>& blocks, size_t bytes) {
  KV_ASSIGN(const std::span<const BlockRef> section, take_section(blocks, bytes));
  KV_ASSIGN(Buffer memory, allocate_host(bytes));
  std::vector<BlockGet> gets;
  std::byte* next = memory.get();
  for (const BlockRef& block : section) {
    gets.push_back({block.key, {next, block.bytes}});
    next += block.bytes;
  }
  KV_TRY(get_all(store, gets));
  return memory;
}

// In the device's memory. A table that another context of the model has loaded isn't read again.
Result<std::vector<Buffer>> read_tables(Store& store, std::span<const BlockRef>& blocks,
                                        const ContextManifest& manifest, const Model& model) {
  const size_t bytes = basis_table_bytes(manifest.layers * manifest.kv_heads, manifest.head_size);
  std::erase_if(model.loaded_bases, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Buffer> tables;
  while (tables.size() < manifest.summary.basis_bytes / bytes) {
    KV_ASSIGN(std::span<const BlockRef> section, take_section(blocks, bytes));
    Sha256 content;
    for (const BlockRef& block : section) content.add(std::as_bytes(std::span(block.key)));
    std::weak_ptr<std::byte>& loaded = model.loaded_bases[content.finish()];
    if (tables.emplace_back(loaded.lock()) != nullptr) continue;
    KV_ASSIGN(Buffer host, read_section(store, section, bytes));
    KV_ASSIGN(tables.back(), model.device->adopt(std::move(host), bytes));
    loaded = tables.back();
  }
  return tables;
}

// The segments own the tables too.
std::vector<Segment> segments_of(const ContextIndex& index, const Buffer& memory,
                                 std::vector<Buffer> tables) {
  std::vector<SegmentView> views = index.segments;
  for (size_t i = 0; i < views.size(); ++i) {
    if (index.tables[i] == 0) continue;
    views[i].basis = tables[index.tables[i] - 1].get() +
                     basis_table_bytes(index.heads[i], views[i].format.head_size);
  }
  tables.push_back(memory);
  return lay_out_segments({std::make_shared<std::vector<Buffer>>(std::move(tables)), memory.get()},
                          views);
}

Result<ContextIndex> read_index(Store& store, std::span<const BlockRef>& blocks,
                                const ContextManifest& manifest) {
  KV_ASSIGN(const Buffer bytes, read_section(store, blocks, manifest.index_bytes));
  return decode_index({reinterpret_cast<const char*>(bytes.get()), manifest.index_bytes}, manifest);
}

Status check_model(const ContextManifest& manifest, const Model& model, const Digest& fingerprint) {
  if (manifest.summary.fingerprint != fingerprint) {
    return fail(ErrorCode::kInvalid,
                "it was made with other weights or settings ({}, fingerprint {:.12}) than this "
                "model has ({:.12})",
                manifest.summary.model, to_hex(manifest.summary.fingerprint), to_hex(fingerprint));
  }
  const ModelConfig& config = model.config;
  if (manifest.layers != config.layers || manifest.kv_heads != config.heads.kv_heads ||
      manifest.head_size != config.heads.head_size) {
    return fail(ErrorCode::kDamaged, "its shape is not its model's");
  }
  return {};
}

}  // namespace

Error about(std::string_view name, const Error& error) {
  const std::string context = fmt::format("the context {}", json_quoted(name));
  switch (error.code) {
    case ErrorCode::kNotFound:
      return fail(error.code, "there is no context named {}", json_quoted(name));
    case ErrorCode::kDamaged:
      return error.within(context + " is damaged, so compress it again");
    default:
      return error.within(context);
  }
}

Result<ContextManifest> manifest_of(const Record& record) {
  KV_ASSIGN(ContextManifest manifest, decode_manifest(record.manifest));
  manifest.summary.name = record.name;
  return manifest;
}

Result<std::string> read_blocks(Store& store, std::span<const BlockRef> blocks) {
  size_t bytes = 0;
  for (const BlockRef& block : blocks) bytes += block.bytes;
  if (bytes == 0) return std::string();
  KV_ASSIGN(const Buffer memory, read_section(store, blocks, bytes));
  return std::string(reinterpret_cast<const char*>(memory.get()), bytes);
}

Result<LoadedContext> load_record(Store& store, const Record& record, const Model& model,
                                  const Digest& fingerprint) {
  KV_ASSIGN(const ContextManifest manifest, manifest_of(record));
  KV_TRY(check_model(manifest, model, fingerprint));
  if (manifest.summary.chunks > 0) return fail(ErrorCode::kInvalid, "it is in chunks");
  std::span<const BlockRef> blocks = record.blocks;
  KV_ASSIGN(const ContextIndex index, read_index(store, blocks, manifest));
  const size_t bytes = total_stride(index.segments);
  KV_TRY(check_host_memory(bytes, "its cache"));
  KV_ASSIGN(Buffer host, read_section(store, blocks, bytes));
  KV_ASSIGN(std::vector<Buffer> tables, read_tables(store, blocks, manifest, model));
  if (!blocks.empty()) return fail(ErrorCode::kDamaged, "it has blocks that it doesn't use");
  KV_ASSIGN(const Buffer memory, model.device->adopt(std::move(host), bytes));

  KvCache cache(model);
  cache.advance(manifest.summary.tokens);
  const std::vector<Segment> segments = segments_of(index, memory, std::move(tables));
  for (size_t first = 0, end = 0; first < segments.size(); first = end) {
    const int head = index.heads[first];
    while (end < segments.size() && index.heads[end] == head) ++end;
    cache.replace(head / manifest.kv_heads, head % manifest.kv_heads,
                  std::span(segments).subspan(first, end - first));
  }
  return LoadedContext{manifest.summary, std::move(cache)};
}

Result<ContextDescription> describe_record(Store& store, const Record& record) {
  KV_ASSIGN(const ContextManifest manifest, manifest_of(record));
  if (manifest.summary.chunks > 0) {
    KV_ASSIGN(Catalog catalog, read_catalog(store, record));
    return ContextDescription{manifest.summary, std::move(catalog.source)};
  }
  std::span<const BlockRef> blocks = record.blocks;
  KV_ASSIGN(ContextIndex index, read_index(store, blocks, manifest));
  return ContextDescription{manifest.summary, std::move(index.source)};
}

Result<ContextSummary> find_context(Store& store, std::string_view name) {
  return about(name, summary_of(store.find_record(name)));
}

Result<std::vector<ListedContext>> list_contexts(Store& store) {
  KV_ASSIGN(const std::vector<Record> records, store.list_records());
  std::vector<ListedContext> contexts;
  contexts.reserve(records.size());
  for (const Record& record : records) {
    contexts.push_back({record.name, about(record.name, summary_of(record))});
  }
  return contexts;
}

Result<ContextDescription> describe_context(Store& store, std::string_view name) {
  return read_context<ContextDescription>(
      store, name, [&](const Record& record) { return describe_record(store, record); });
}

Status verify_context(Store& store, std::string_view name) {
  return read_record(store, name, [&](const Record& record) -> Status {
    for (const BlockRef& block : record.blocks) KV_TRY(read_blocks(store, {&block, 1}));
    return {};
  });
}

Result<LoadedContext> load_context(Store& store, std::string_view name, const Model& model,
                                   const Digest& fingerprint) {
  return read_context<LoadedContext>(store, name, [&](const Record& record) {
    return load_record(store, record, model, fingerprint);
  });
}

Status remove_context(Store& store, std::string_view name) {
  return about(name, store.remove_record(name));
}

}  // namespace kvkeep
