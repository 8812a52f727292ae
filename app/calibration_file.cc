#include "app/calibration_file.h"

#include <map>
#include <mutex>
#include <optional>

#include "app/folders.h"
#include "compress/quant/calibrate.h"
#include "compress/quant/model_calibration.h"
#include "kvstore/disk/posix.h"
#include "runtime/mapped_file.h"
#include "runtime/text/tokenizer.h"

namespace kvkeep {
namespace {

// Nothing for a file that is missing or damaged. One of a newer version is not ours to replace.
Result<std::optional<MappedFile>> find_sound_file(const Model& model) {
  KV_ASSIGN(const std::filesystem::path path, calibration_path(model));
  const Result<MappedFile> file = map_file(path);
  const Result<Digest> origin = file.ok() ? calibration_origin(file->text()) : file.error();
  if (origin.ok()) return std::optional(*file);
  if (origin.error().code == ErrorCode::kUnsupported) return origin.error().within(path.string());
  return std::optional<MappedFile>();
}

// What the process found when it first looked. So the calibration that it has loaded, or will, is
// the one that it names to certificates, whatever `kvkeep calibrate` does meanwhile.
Result<std::optional<MappedFile>> file_of_this_process(const Model& model) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::optional<MappedFile>> found;
  KV_ASSIGN(const std::filesystem::path path, calibration_path(model));
  const std::lock_guard lock(mutex);
  // Where there was no file, one from the built-in text will do as well as calibrating again.
  if (const auto known = found.find(path); known == found.end() || !known->second) {
    KV_ASSIGN(const std::optional<MappedFile> file, find_sound_file(model));
    const bool first_look = known == found.end();
    if (first_look ||
        (file && *calibration_origin(file->text()) == origin_of(built_in_calibration_text()))) {
      found[path] = file;
    }
  }
  return found[path];
}

Result<Calibration> read_or_make(const Model& model, const std::filesystem::path& folder,
                                 int threads, const Progress& progress) {
  const int head_size = model.config.heads.head_size;
  KV_ASSIGN(std::optional<MappedFile> file, file_of_this_process(model));
  if (file) {
    return Calibration::open(*model.device, model.config.layers * model.config.heads.kv_heads,
                             head_size, std::const_pointer_cast<std::byte>(file->data),
                             file->bytes);
  }
  const std::string_view text = built_in_calibration_text();
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(folder));
  KV_ASSIGN(const std::vector<int32_t> ids, tokenizer.encode_prompt(text));
  KV_ASSIGN(const std::vector<HeadCalibration> heads, calibrate(model, {ids}, threads, progress));
  const std::string bytes = encode_calibration(head_size, origin_of(text), heads);
  // Another process may have saved its own meanwhile. Without a file, the next run calibrates too.
  KV_ASSIGN(file, find_sound_file(model));
  if (!file) static_cast<void>(save_calibration(model, bytes));
  return calibration_on(model, bytes);
}

}  // namespace

Result<std::filesystem::path> calibration_path(const Model& model) {
  KV_ASSIGN(const std::filesystem::path memos, fingerprint_folder());
  KV_ASSIGN(const std::filesystem::path folder, calibration_folder());
  return folder / to_hex(fingerprint(model, memos));
}

Digest origin_of(std::string_view text, std::string_view rotations) {
  return Sha256().field("text", text).field("rotations", rotations).finish();
}

Status save_calibration(const Model& model, std::string_view bytes) {
  KV_ASSIGN(const std::filesystem::path path, calibration_path(model));
  KV_TRY(create_private_folder(path.parent_path()));
  return replace_file(path, bytes);
}

void calibrate_at_first_need(Model& model, std::filesystem::path folder, int threads) {
  set_calibration(
      model, [folder = std::move(folder), threads](const Model& self, const Progress& progress) {
        return read_or_make(self, folder, threads, progress);
      });
}

Result<Digest> calibration_origin(const Model& model) {
  KV_ASSIGN(const std::optional<MappedFile> file, file_of_this_process(model));
  return file ? calibration_origin(file->text()) : origin_of(built_in_calibration_text());
}

}  // namespace kvkeep
