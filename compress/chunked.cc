#include "compress/chunked.h"

#include <algorithm>

#include "compress/context_record.h"
#include "compress/fields.h"

namespace kvkeep {

std::map<std::string, int> Catalog::policies() const {
  std::map<std::string, int> counts;
  for (const Chunk& chunk : std::span(chunks).subspan(1)) ++counts[chunk.summary.policy];
  return counts;
}

std::string encode_catalog(const Catalog& catalog) {
  FieldWriter fields;
  fields.text(catalog.source.origin).texts(catalog.source.files).record(catalog.search);
  fields.number(catalog.chunks.size());
  for (const Chunk& chunk : catalog.chunks) fields.record(chunk.record).texts(chunk.files);
  return fields.bytes();
}

Result<Catalog> read_catalog(Store& store, const Record& record) {
  KV_ASSIGN(const ContextManifest manifest, manifest_of(record));
  if (manifest.summary.chunks == 0) return fail(ErrorCode::kInvalid, "it is not in chunks");
  size_t first = record.blocks.size();
  for (size_t sum = 0; sum < manifest.index_bytes && first > 0;) {
    sum += record.blocks[--first].bytes;
  }
  KV_ASSIGN(const std::string bytes, read_blocks(store, std::span(record.blocks).subspan(first)));

  FieldReader fields(bytes);
  Catalog catalog{manifest.summary};
  catalog.source.origin = fields.text();
  catalog.source.files = fields.texts();
  catalog.search = fields.record();
  catalog.chunks.resize(std::min<size_t>(fields.count(), kMaxRecordBlocks));
  for (Chunk& chunk : catalog.chunks) chunk = {fields.record(), {}, fields.texts()};
  KV_TRY(fields.finish("its catalog"));

  std::vector<BlockRef> listed;
  for (Chunk& chunk : catalog.chunks) {
    KV_ASSIGN(const ContextManifest own, manifest_of(chunk.record));
    chunk.summary = own.summary;
    listed.insert(listed.end(), chunk.record.blocks.begin(), chunk.record.blocks.end());
  }
  listed.insert(listed.end(), catalog.search.blocks.begin(), catalog.search.blocks.end());
  if (std::ssize(catalog.chunks) - 1 != manifest.summary.chunks ||
      !std::ranges::equal(listed, std::span(record.blocks).first(first))) {
    return fail(ErrorCode::kDamaged, "its catalog doesn't list its blocks");
  }
  return catalog;
}

KvCache without_opening(const Model& model, const KvCache& cache, int tokens) {
  KvCache rest(model);
  rest.advance(cache.position() - tokens);
  for (int layer = 0; layer < cache.layers(); ++layer) {
    for (int head = 0; head < cache.shape().kv_heads; ++head) {
      std::vector<Segment> segments = cache.segments(layer, head);
      size_t first = 0;
      int entries = 0;
      while (entries < tokens) entries += segments.at(first++).view.entries;
      KV_CHECK(entries == tokens);
      for (Segment& segment : segments) segment.view.position_offset -= tokens;
      rest.replace(layer, head, std::span(segments).subspan(first));
    }
  }
  return rest;
}

Result<LoadedChunks> load_chunks(Store& store, std::string_view name, const Model& model,
                                 const Digest& fingerprint, const ChunkChooser& choose,
                                 const ChunkLoader& load) {
  return read_context<LoadedChunks>(store, name, [&](const Record& record) -> Result<LoadedChunks> {
    KV_ASSIGN(const Catalog catalog, read_catalog(store, record));
    KV_ASSIGN(const std::string search_index, read_blocks(store, catalog.search.blocks));
    KV_ASSIGN(std::vector<size_t> places, choose(catalog, search_index));
    LoadedChunks loaded{KvCache(model)};
    for (const size_t place : places) loaded.chunks.push_back(catalog.chunks.at(place));
    places.push_back(0);
    std::ranges::reverse(places);
    for (const size_t place : places) {
      if (load) {
        KV_ASSIGN(const KvCache kept, load(catalog.chunks[place].record));
        loaded.cache.append(kept);
        continue;
      }
      KV_ASSIGN(const LoadedContext chunk,
                load_record(store, catalog.chunks[place].record, model, fingerprint));
      loaded.cache.append(chunk.cache);
    }
    return loaded;
  });
}

}  // namespace kvkeep
