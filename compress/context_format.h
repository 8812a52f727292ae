// The manifest and the index of a named context, as docs/context-format.md has them. Decoding
// trusts nothing, and fails with kDamaged.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "compress/context.h"
#include "kernels/tile_layout.h"

namespace kvkeep {

inline constexpr int kContextVersion = 1;

struct ContextManifest {
  ContextSummary summary;  // The name is the record's, and is not encoded.
  int layers = 0;
  int kv_heads = 0;
  int head_size = 0;
  int segments = 0;
  size_t index_bytes = 0;
  size_t origin_bytes = 0;
};

// A table has a basis for every head.
constexpr size_t basis_table_bytes(int heads, int head_size) {
  return static_cast<size_t>(heads) * 2 * sizeof(uint16_t) * head_size * head_size;
}

std::string encode_manifest(const ContextManifest& manifest);
// Fails with kUnsupported for a newer version.
Result<ContextManifest> decode_manifest(std::string_view text);

struct ContextIndex {
  // In the order of their bytes, with no spare slots and no data.
  std::vector<SegmentView> segments;
  // Whose each segment is, as layer * kv_heads + head. Never decreasing.
  std::vector<int> heads;
  // Which table of bases each segment's is in, counting from 1; or 0 if it has none.
  std::vector<int> tables;
  ContextSource source;
};

std::string encode_index(const ContextIndex& index);
Result<ContextIndex> decode_index(std::string_view bytes, const ContextManifest& manifest);

}  // namespace kvkeep
