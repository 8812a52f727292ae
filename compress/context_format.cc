#include "compress/context_format.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "compress/split.h"
#include "runtime/json_value.h"

namespace kvkeep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kFormatName = "kvkeep-context";
constexpr int kMaxDimension = INT16_MAX;

struct TableRow {
  int32_t head;
  int32_t entries;
  int32_t position_offset;
  int8_t key_bits;
  int8_t value_bits;
  uint8_t flags;  // Bit 0 if it is biased, and its KeyCentres above that.
  uint8_t table;
};
static_assert(sizeof(TableRow) == 16);

Error damaged(std::string_view cause) { return {ErrorCode::kDamaged, std::string(cause)}; }

Result<Digest> parse_digest(std::string_view hex) {
  Digest digest{};
  for (size_t i = 0; i < digest.size() && 2 * i + 2 <= hex.size(); ++i) {
    std::from_chars(&hex[2 * i], &hex[2 * i] + 2, digest[i], 16);
  }
  if (to_hex(digest) != hex) return damaged("the fingerprint is not 64 hexadecimal digits");
  return digest;
}

Status check_version(const JsonValue& json) {
  if (json["format"].text_or("") != kFormatName) return damaged("it is not a context's");
  const int64_t version = json["version"].integer(1, INT64_MAX);
  if (version > kContextVersion) {
    return fail(ErrorCode::kUnsupported,
                "it has format version {}, and this KVKeep reads up to {}: upgrade KVKeep", version,
                kContextVersion);
  }
  return json.status();
}

template <class T>
void append_array(const std::vector<T>& values, std::string& to) {
  to.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

template <class T>
Result<std::vector<T>> take_array(size_t count, std::string_view& from) {
  if (from.size() < count * sizeof(T)) return damaged("the index is too short");
  std::vector<T> values(count);
  std::copy_n(from.begin(), count * sizeof(T), reinterpret_cast<char*>(values.data()));
  from.remove_prefix(count * sizeof(T));
  return values;
}

bool is_valid(const TableRow& row, const ContextManifest& manifest) {
  const auto tiled = [](int bits) { return bits == 2 || bits == 3 || bits == 4 || bits == 8; };
  const bool exact = row.key_bits == kExactBits && row.value_bits == kExactBits;
  const size_t table_bytes =
      basis_table_bytes(manifest.layers * manifest.kv_heads, manifest.head_size);
  return (exact ? row.flags / 2 == 0 && row.table == 0
                : tiled(row.key_bits) && tiled(row.value_bits) &&
                      row.flags / 2 <= static_cast<int>(KeyCentres::kPerSlot)) &&
         row.table <= manifest.summary.basis_bytes / table_bytes && row.head >= 0 &&
         row.head < manifest.layers * manifest.kv_heads && row.entries > 0 &&
         row.entries <= kMaxPosition && row.position_offset >= -kMaxPosition &&
         row.position_offset <= kMaxPosition;
}

Status decode_table(std::span<const TableRow> rows, const ContextManifest& manifest,
                    ContextIndex& index) {
  size_t bytes = 0;
  for (const TableRow& row : rows) {
    if (!is_valid(row, manifest) || (!index.heads.empty() && row.head < index.heads.back())) {
      return fail(ErrorCode::kDamaged, "row {} of the segment table is wrong", index.heads.size());
    }
    const SegmentFormat format{static_cast<int16_t>(manifest.head_size), row.key_bits,
                               row.value_bits, row.flags % 2 == 1,
                               static_cast<KeyCentres>(row.flags / 2)};
    index.tables.push_back(row.table);
    index.heads.push_back(row.head);
    index.segments.push_back(
        {nullptr, format, row.entries, round_up(row.entries, kSlotStep), row.position_offset});
    bytes += true_bytes(format, row.entries);
  }
  if (bytes != manifest.summary.bytes) return damaged("the segments don't add up to its size");
  return {};
}

}  // namespace

std::string encode_manifest(const ContextManifest& manifest) {
  const ContextSummary& summary = manifest.summary;
  std::string optional;
  if (!summary.certificate.empty())
    optional += ",\"certificate\":" + json_quoted(summary.certificate);
  if (!summary.recipe.empty()) optional += ",\"recipe\":" + json_quoted(summary.recipe);
  if (summary.basis_bytes > 0) optional += fmt::format(",\"basis_bytes\":{}", summary.basis_bytes);
  if (summary.chunks > 0) optional += fmt::format(",\"chunks\":{}", summary.chunks);
  if (manifest.origin_bytes > 0)
    optional += fmt::format(",\"origin_bytes\":{}", manifest.origin_bytes);
  return fmt::format(
      R"({{"format":"{}","version":{},"policy":{},"model":{},"fingerprint":"{}","kl":{},)"
      R"("created":{},"tokens":{},"files":{},"bytes":{},"full_bytes":{},"layers":{},)"
      R"("kv_heads":{},"head_size":{},"segments":{},"index_bytes":{}{}}})",
      kFormatName, kContextVersion, json_quoted(summary.policy), json_quoted(summary.model),
      to_hex(summary.fingerprint), summary.kl, summary.created, summary.tokens, summary.files,
      summary.bytes, summary.full_bytes, manifest.layers, manifest.kv_heads, manifest.head_size,
      manifest.segments, manifest.index_bytes, optional);
}

Result<ContextManifest> decode_manifest(std::string_view text) {
  KV_ASSIGN(const JsonValue json, JsonValue::parse(text, ErrorCode::kDamaged));
  KV_TRY(check_version(json));

  ContextManifest manifest;
  ContextSummary& summary = manifest.summary;
  summary.policy = json["policy"].text();
  summary.model = json["model"].text();
  summary.certificate = json["certificate"].text_or("");
  summary.recipe = json["recipe"].text_or("");
  summary.chunks = json["chunks"].integer_or(0, 1, kMaxRecordBlocks);
  manifest.origin_bytes = json["origin_bytes"].integer_or(0, 0, INT64_MAX);
  summary.kl = json["kl"].number(0, 1e30);
  summary.created = json["created"].integer(0, INT64_MAX);
  summary.tokens = json["tokens"].integer(1, kMaxPosition);
  summary.files = json["files"].integer(0, INT32_MAX);
  summary.bytes = json["bytes"].integer(0, INT64_MAX);
  summary.basis_bytes = json["basis_bytes"].integer_or(0, 0, INT64_MAX);
  summary.full_bytes = json["full_bytes"].integer(1, INT64_MAX);
  manifest.layers = json["layers"].integer(1, kMaxDimension);
  manifest.kv_heads = json["kv_heads"].integer(1, kMaxDimension);
  manifest.head_size = json["head_size"].integer(kSlotStep, kMaxDimension);
  manifest.segments = json["segments"].integer(0, INT32_MAX);
  manifest.index_bytes = json["index_bytes"].integer(1, INT64_MAX);
  KV_TRY(json.status());
  KV_ASSIGN(summary.fingerprint, parse_digest(json["fingerprint"].text()));
  if (!summary.certificate.empty()) KV_TRY(parse_digest(summary.certificate));
  return manifest;
}

std::string encode_index(const ContextIndex& index) {
  std::vector<TableRow> rows;
  for (size_t i = 0; i < index.segments.size(); ++i) {
    const SegmentView& view = index.segments[i];
    rows.push_back(
        {index.heads[i], view.entries, view.position_offset, view.format.key_bits,
         view.format.value_bits,
         static_cast<uint8_t>(view.format.biased + 2 * static_cast<int>(view.format.key_centres)),
         static_cast<uint8_t>(index.tables[i])});
  }
  std::string bytes;
  append_array(rows, bytes);
  append_array(index.source.ids, bytes);
  bytes += index.source.origin;
  for (const std::string& file : index.source.files) bytes.append(file).push_back('\0');
  return bytes;
}

Result<ContextIndex> decode_index(std::string_view bytes, const ContextManifest& manifest) {
  ContextIndex index;
  KV_ASSIGN(const std::vector<TableRow> rows, take_array<TableRow>(manifest.segments, bytes));
  KV_TRY(decode_table(rows, manifest, index));
  KV_ASSIGN(index.source.ids, take_array<int32_t>(manifest.summary.tokens, bytes));
  KV_ASSIGN(const std::vector<char> origin, take_array<char>(manifest.origin_bytes, bytes));
  index.source.origin.assign(origin.begin(), origin.end());

  const std::vector<std::string_view> files = split(bytes, '\0');
  if (std::ssize(files) - 1 != manifest.summary.files || !files.back().empty()) {
    return damaged("the list of files is wrong");
  }
  index.source.files.assign(files.begin(), files.end() - 1);
  return index;
}

}  // namespace kvkeep
