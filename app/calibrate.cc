#include "app/calibrate.h"

#include "app/calibration_file.h"
#include "app/model_files.h"
#include "app/sources/text_file.h"
#include "compress/quant/calibrate.h"
#include "compress/quant/oscar_file.h"
#include "runtime/text/tokenizer.h"

namespace kvkeep {
namespace {

constexpr int64_t kMaxTextBytes = 1 << 20;

Result<std::string> read_calibration_text(const std::filesystem::path& path) {
  if (path.empty()) return std::string(built_in_calibration_text());
  Result<std::string> text = read_text(path, kMaxTextBytes);
  return text.ok() ? std::move(text) : text.error().within(path.string());
}

}  // namespace

Result<CalibrateReport> calibrate_model(const CalibrateRequest& request, const Progress& progress) {
  KV_ASSIGN(const std::string text, read_calibration_text(request.text));
  KV_ASSIGN(OpenDevice device, open_device(request.device));
  KV_ASSIGN(const ModelFiles files, find_model({.model = request.model}, progress));
  std::vector<std::vector<uint32_t>> oscar_bases;
  if (!request.rotations.empty()) {
    KV_ASSIGN(oscar_bases, read_oscar_bases(request.rotations, files.config));
  }
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(files.location.folder));
  std::vector<std::vector<int32_t>> texts;
  KV_ASSIGN(texts.emplace_back(), tokenizer.encode_prompt(text));
  // A narrow text alone would leave unprotected all the directions that it never meets.
  if (text != built_in_calibration_text()) {
    KV_ASSIGN(texts.emplace_back(), tokenizer.encode_prompt(built_in_calibration_text()));
  }
  KV_ASSIGN(const Engine engine, Engine::load(std::move(device), files.location.folder));

  KV_ASSIGN(std::vector<HeadCalibration> heads,
            calibrate(engine.model(), texts, request.device.threads, progress));
  std::string rotations;
  for (size_t head = 0; head < oscar_bases.size(); ++head) {
    heads[head].oscar_basis = oscar_bases[head];
    rotations += to_hex(Sha256().add(std::as_bytes(std::span(oscar_bases[head]))).finish());
  }
  const std::string bytes =
      encode_calibration(files.config.heads.head_size, origin_of(text, rotations), heads);
  KV_TRY(save_calibration(engine.model(), bytes));
  KV_ASSIGN(std::filesystem::path file, calibration_path(engine.model()));
  return CalibrateReport{files.location.model, static_cast<int>(texts[0].size()), std::move(file),
                         bytes.size()};
}

}  // namespace kvkeep
