#include "compress/archive.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/machine.h"
#include "base/thread_pool.h"
#include "compress/context_record.h"
#include "compress/fields.h"
#include "kvstore/disk/posix.h"
#include "kvstore/tier/space.h"
#include "runtime/json_value.h"
#include "runtime/mapped_file.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "kvkeep-context\r\n";
constexpr uint64_t kArchiveVersion = 1;
// The magic, the version, and the header's hash and size.
constexpr size_t kLeadBytes = kMagic.size() + 8 + sizeof(Digest) + 8;

bool is_archive(std::string_view bytes) { return bytes.starts_with(kMagic); }

constexpr size_t kBatchBytes = size_t{16} << 20;

Result<ContextSummary> write_archive(Store& store, const Record& record, const Descriptor& file,
                                     const Progress& progress) {
  KV_ASSIGN(const ContextManifest manifest, manifest_of(record));
  off_t size = 0;
  const auto append = [&](std::string_view bytes) -> Status {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(file.number(), bytes.data(), bytes.size(), size);
      if (count < 0) return system_error(errno, "write the file");
      size += count;
      bytes.remove_prefix(count);
    }
    return {};
  };
  const std::string header = FieldWriter().record(record).bytes();
  KV_TRY(append(kMagic));
  KV_TRY(append(FieldWriter()
                    .number(kArchiveVersion)
                    .digest(Sha256().add(header).finish())
                    .text(header)
                    .bytes()));
  KV_ASSIGN(const Mapping memory, Mapping::create(kMaxBlockBytes));
  for (size_t i = 0; i < record.blocks.size();) {
    KV_TRY(progress("export", i, record.blocks.size()));
    std::vector<BlockGet> gets;
    for (size_t used = 0; i < record.blocks.size(); ++i) {
      const BlockRef& block = record.blocks[i];
      if (used > 0 && used + block.bytes > kBatchBytes) break;
      gets.push_back({block.key, memory.bytes().subspan(used, block.bytes)});
      used += round_up_to_page(block.bytes);  // An aligned block is read without a copy.
    }
    KV_TRY(get_all(store, gets));
    const off_t first = size;
    for (const auto& [key, bytes] : gets) {
      KV_TRY(append({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    }
    // The disk writes this batch while the next is read.
    sync_file_range(file.number(), first, size - first, SYNC_FILE_RANGE_WRITE);
  }
  if (ftruncate(file.number(), size) != 0 || fsync(file.number()) != 0) {
    return system_error(errno, "write the file");
  }
  return manifest.summary;
}

struct Archive {
  Record record;
  std::vector<Bytes> blocks;
};

Status check_blocks(const Archive& archive, const Progress& progress) {
  const size_t count = archive.blocks.size();
  ThreadPool pool(std::clamp<int>(count / 2, 1, usable_cores()));
  std::vector<Key> keys(4 * pool.threads());
  for (size_t first = 0; first < count; first += keys.size()) {
    KV_TRY(progress("check", first, count));
    const size_t batch = std::min(keys.size(), count - first);
    pool.run(batch,
             [&](int i, int /*thread*/) { keys[i] = content_key(archive.blocks[first + i]); });
    for (size_t i = 0; i < batch; ++i) {
      if (keys[i] == archive.record.blocks[first + i].key) continue;
      return fail(ErrorCode::kDamaged, "it is damaged: block {} fails its checksum", first + i + 1);
    }
  }
  return {};
}

Result<Archive> read_archive(std::string_view bytes, const Progress& progress) {
  const Error cut_off = fail(ErrorCode::kDamaged, "it is cut off");
  if (!is_archive(bytes)) return fail(ErrorCode::kInvalid, "it is not an exported context");
  if (bytes.size() < kLeadBytes) return cut_off;
  FieldReader lead(bytes.substr(kMagic.size()));
  if (const uint64_t version = lead.number(); version != kArchiveVersion) {
    return fail(ErrorCode::kUnsupported, "it has file version {}, and this KVKeep reads {}",
                version, kArchiveVersion);
  }
  const Digest hash = lead.digest();
  const std::string header = lead.text();
  if (header.empty()) return cut_off;
  if (Sha256().add(header).finish() != hash) {
    return fail(ErrorCode::kDamaged, "it is damaged: its header fails its checksum");
  }
  FieldReader fields(header);
  Archive archive{fields.record()};
  KV_TRY(fields.finish("its header"));

  Bytes rest = bytes_of(bytes.substr(kLeadBytes + header.size()));
  for (const BlockRef& block : archive.record.blocks) {
    if (rest.size() < block.bytes) return cut_off;
    archive.blocks.push_back(rest.first(block.bytes));
    rest = rest.subspan(block.bytes);
  }
  if (!rest.empty()) return fail(ErrorCode::kDamaged, "it is damaged: bytes follow its end");
  KV_TRY(manifest_of(archive.record));
  KV_TRY(check_blocks(archive, progress));
  return archive;
}

}  // namespace

Status check_replaceable(const fs::path& file, bool (*is_export)(std::string_view bytes)) {
  std::error_code unknown;
  if (!fs::exists(file, unknown)) return {};
  if (fs::is_regular_file(file, unknown)) {
    KV_ASSIGN(const MappedFile old, map_file(file));
    if (old.bytes == 0 || is_export(old.text())) return {};
  }
  return fail(ErrorCode::kInvalid, "{} exists and is not an exported context of this format",
              file.string());
}

Result<ContextSummary> export_context(Store& store, std::string_view name, const fs::path& file,
                                      const Progress& progress) {
  KV_TRY(find_context(store, name));
  KV_TRY(check_replaceable(file, is_archive));
  std::string partial = file.string() + ".partial-XXXXXX";
  const Descriptor output(mkstemp(partial.data()));
  if (output.number() < 0) return system_error(errno, "write " + file.string());
  Result<ContextSummary> summary = read_context<ContextSummary>(
      store, name,
      [&](const Record& record) { return write_archive(store, record, output, progress); });
  if (summary.ok() && std::rename(partial.c_str(), file.c_str()) != 0) {
    summary = system_error(errno, "write " + file.string());
  }
  if (!summary.ok()) {
    unlink(partial.c_str());
    return summary;
  }
  KV_TRY(sync_folder(file.has_parent_path() ? file.parent_path() : fs::path(".")));
  return summary;
}

Result<ContextSummary> import_context(Store& store, const fs::path& file,
                                      const NameChooser& choose_name, const Progress& progress) {
  KV_ASSIGN(const MappedFile mapped, map_file(file));
  Result<Archive> archive = read_archive(mapped.text(), progress);
  if (!archive.ok()) return archive.error().within(file.string());
  Record& record = archive->record;
  KV_ASSIGN(record.name, choose_name(record.name));

  const Result<Record> earlier = store.find_record(record.name);
  if (!earlier.ok() && earlier.error().code != ErrorCode::kNotFound) return earlier.error();
  if (earlier.ok() && (earlier->manifest != record.manifest || earlier->blocks != record.blocks)) {
    return fail(ErrorCode::kInvalid, "another context is named {}; remove it, or give --name",
                json_quoted(record.name));
  }
  KV_ASSIGN(const std::unique_ptr<RecordWriter> writer, store.begin_record(record.name));
  constexpr size_t kBatchBlocks = 4;
  const std::span<const Bytes> blocks = archive->blocks;
  for (size_t i = 0; i < blocks.size(); i += kBatchBlocks) {
    KV_TRY(progress("store", i, blocks.size()));
    KV_TRY(writer->add(blocks.subspan(i, std::min(kBatchBlocks, blocks.size() - i))));
  }
  KV_TRY(writer->commit(record.manifest));
  KV_ASSIGN(const ContextManifest manifest, manifest_of(record));
  return manifest.summary;
}

}  // namespace kvkeep
