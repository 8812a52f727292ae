#include <algorithm>

#include "compress/chunked.h"
#include "compress/context_record.h"
#include "compress/fields.h"
#include "kvstore/folder_store.h"

namespace kvkeep {
namespace {

// More would push the first finished chunks out of the cache before the record holds them.
constexpr uint64_t kMaxCachedBytes = kFolderCacheBytes / 4 * 3;
constexpr size_t kMaxReceiptBytes = size_t{64} << 10;

// A record in memory.
struct Draft final : RecordWriter {
  Status add(std::span<const Bytes> added) override {
    for (const Bytes block : added) {
      record.blocks.push_back({content_key(block), block.size()});
      bytes.append(reinterpret_cast<const char*>(block.data()), block.size());
    }
    return {};
  }

  Status commit(std::string_view manifest) override {
    record.manifest = manifest;
    return {};
  }

  std::vector<Bytes> blocks() const {
    std::vector<Bytes> all;
    Bytes rest = bytes_of(bytes);
    for (const BlockRef& block : record.blocks) {
      all.push_back(rest.first(block.bytes));
      rest = rest.subspan(block.bytes);
    }
    return all;
  }

  Record record;
  std::string bytes;
};

// Finds chunks, or has them made. A finished one is kept as cached blocks: its own, under the keys
// that the record will give them, and a receipt that lists those, under the chunk's key.
class Workshop {
 public:
  Workshop(Store& store, const std::string& name) : store_(store) {
    // An earlier context that can't be read is replaced like any other.
    const Result<Record> record = store.find_record(name);
    const Result<Catalog> earlier = record.ok() ? read_catalog(store, *record) : record.error();
    if (!earlier.ok()) return;
    for (const Chunk& chunk : earlier->chunks) known_[chunk.record.name] = chunk.record;
  }

  int made() const { return made_; }

  bool has(const ChunkOrder& order) {
    if (known_.contains(to_hex(order.key))) return true;
    std::string receipt(kMaxReceiptBytes, '\0');
    const BlockGet get{order.key, std::as_writable_bytes(std::span(receipt))};
    const Result<size_t> size = store_.get({&get, 1}).front();
    FieldReader fields(std::string_view(receipt).substr(0, size.ok() ? *size : 0));
    const Record record = fields.record();
    if (!fields.finish("the receipt").ok() || record.name != to_hex(order.key)) return false;
    remember(order, record);
    return true;
  }

  bool has_room() const { return cached_bytes_ < kMaxCachedBytes; }

  Status make_and_cache(const ChunkOrder& order) {
    Draft draft;
    KV_TRY(make(order, draft));
    std::vector<BlockPut> puts;
    for (const Bytes block : draft.blocks()) {
      puts.push_back({draft.record.blocks[puts.size()].key, block});
    }
    const std::string receipt = FieldWriter().record(draft.record).bytes();
    puts.push_back({order.key, bytes_of(receipt)});
    for (const Status& status : store_.put(puts, Backlog::kWait)) KV_TRY(status);
    remember(order, draft.record);
    return {};
  }

  // A chunk that was evicted or damaged is made again.
  Result<Record> add_to(RecordWriter& writer, const ChunkOrder& order) {
    Draft draft;
    if (const auto found = known_.find(to_hex(order.key)); found != known_.end()) {
      if (Result<std::string> bytes = read_blocks(store_, found->second.blocks); bytes.ok()) {
        draft.record = found->second;
        draft.bytes = *std::move(bytes);
      }
    }
    if (draft.bytes.empty()) KV_TRY(make(order, draft));
    KV_TRY(writer.add(draft.blocks()));
    return draft.record;
  }

  // The context is stored by now, and what stays behind after a failure is evicted in time.
  void clear_cache() { static_cast<void>(store_.remove(cached_)); }

 private:
  Status make(const ChunkOrder& order, Draft& draft) {
    made_ += !order.files.empty();
    draft.record.name = to_hex(order.key);
    return order.make(draft);
  }

  void remember(const ChunkOrder& order, const Record& record) {
    known_[record.name] = record;
    cached_.push_back(order.key);
    for (const BlockRef& block : record.blocks) {
      cached_.push_back(block.key);
      cached_bytes_ += block.bytes;
    }
  }

  Store& store_;
  std::map<std::string, Record> known_;
  std::vector<Key> cached_;
  uint64_t cached_bytes_ = 0;
  int made_ = 0;
};

// Before the record is begun, since other writers wait for that.
Status make_missing(Workshop& workshop, std::span<const ChunkOrder> orders,
                    const Progress& progress) {
  std::vector<const ChunkOrder*> missing;
  int64_t total = 0, done = 0;
  for (const ChunkOrder& order : orders) {
    if (workshop.has(order)) continue;
    missing.push_back(&order);
    total += order.tokens;
  }
  for (const ChunkOrder* order : missing) {
    KV_TRY(progress("compress chunks", done, total));
    if (workshop.has_room() && !workshop.has(*order)) KV_TRY(workshop.make_and_cache(*order));
    done += order->tokens;
  }
  return {};
}

void add_up(Catalog& catalog) {
  ContextSummary& all = catalog.summary;
  all.tokens = 0;
  all.bytes = all.full_bytes = 0;
  double weighted_kl = 0;
  for (const Chunk& chunk : catalog.chunks) {
    all.tokens += chunk.summary.tokens;
    all.bytes += chunk.summary.bytes;
    all.full_bytes += chunk.summary.full_bytes;
    all.basis_bytes = std::max(all.basis_bytes, chunk.summary.basis_bytes);
    weighted_kl += chunk.summary.kl * chunk.summary.tokens;
  }
  all.kl = weighted_kl / all.tokens;
  all.files = static_cast<int>(catalog.source.files.size());
  all.chunks = static_cast<int>(catalog.chunks.size()) - 1;
  if (const auto policies = catalog.policies(); policies.size() == 1) {
    all.policy = policies.begin()->first;
  }
}

}  // namespace

Result<SavedChunks> save_chunks(Store& store, const ContextSummary& summary,
                                const ContextSource& source, std::string_view search_index,
                                std::span<const ChunkOrder> orders, const Progress& progress) {
  KV_CHECK(orders.size() > 1);
  Workshop workshop(store, summary.name);
  KV_TRY(make_missing(workshop, orders, progress));

  Catalog catalog{summary, source};
  ContextManifest manifest;
  KV_ASSIGN(std::unique_ptr<RecordWriter> writer, store.begin_record(summary.name));
  for (const ChunkOrder& order : orders) {
    KV_TRY(progress("store", std::ssize(catalog.chunks), std::ssize(orders)));
    KV_ASSIGN(Record record, workshop.add_to(*writer, order));
    KV_ASSIGN(manifest, manifest_of(record));
    catalog.chunks.push_back({std::move(record), manifest.summary, order.files});
  }
  Draft search;
  KV_TRY(add_blocks(search, bytes_of(search_index)));
  KV_TRY(writer->add(search.blocks()));
  catalog.search = search.record;
  add_up(catalog);

  const std::string bytes = encode_catalog(catalog);
  KV_TRY(add_blocks(*writer, bytes_of(bytes)));
  KV_TRY(writer->commit(encode_manifest({catalog.summary, manifest.layers, manifest.kv_heads,
                                         manifest.head_size, /*segments=*/0, bytes.size()})));
  writer.reset();
  workshop.clear_cache();
  return SavedChunks{std::move(catalog), workshop.made()};
}

}  // namespace kvkeep
