#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "base/result.h"
#include "compress/compact/settings.h"
#include "runtime/config.h"
#include "runtime/forward.h"
#include "runtime/kv_cache.h"

namespace kvkeep {

class Study;
class Tiling;
struct Coding;

// Calibration puts requests of at most this many tokens after a context.
inline constexpr int kStudyRoom = 192;

// What is done to a cache, such as "full" or "quant:k4v2". Cheap to copy; thread-safe.
class Policy {
 public:
  // Fails with kInvalid, listing the valid forms.
  static Result<Policy> parse(std::string_view text);

  // The one spelling of this policy, which parses to the same.
  const std::string& text() const { return text_; }

  // Whether the cache stays as it is, so that its divergence is 0 without measuring.
  bool lossless() const { return tiling_ == nullptr && !compacts(); }

  // Whether it drops entries, and so needs a Study.
  bool compacts() const { return compaction_.has_value(); }

  // Compresses a prefilled cache a layer at a time, letting go of each layer's exact entries as it
  // goes. Reports layers as the stage "compress". Errors, such as a NaN, name the layer. To keep
  // the full cache too, apply it to a share(). Fails with kInvalid if the policy compacts().
  // At its first need of the model's calibration, it has that made.
  Status apply(const Model& model, KvCache& cache, const Progress& progress = no_progress) const;
  // The same for any policy. One that compacts works only through this, on a 16-bit prefill of the
  // study's tokens, and first reports the stage "compact". Where the model's
  // window has no room left for its prompts, it fails with kInvalid: leave kStudyRoom positions.
  Status apply(KvCache& cache, Study& study, const Progress& progress = no_progress) const;
  // Gives the function that does to one layer what follows any compaction.
  Result<Sealer> quantizer(const Model& model, const Progress& progress = no_progress) const;

  // Keeps a growing cache of `model`, which outlives it, under the policy, tile by tile: for
  // GenerateOptions and Sequence.
  Sealer sealer(const Model& model) const;

  // What KvCache::bytes() will be after apply() to a prefill of `tokens` tokens. For a policy that
  // compacts, it is an estimate: heads of even length, and no template.
  size_t predict_bytes(const ModelConfig& config, int tokens) const;

  // The format and the length of such a head as the stages after any compaction get it.
  SegmentView compacted_head(const HeadShape& shape, int tokens) const;

 private:
  Policy() = default;

  Result<std::vector<Coding>> codings(const Model& model, const Progress& progress) const;
  Status quantize(const Model& model, KvCache& cache, const Progress& progress) const;

  std::string text_;
  std::optional<compact::Settings> compaction_;
  std::shared_ptr<const Tiling> tiling_;
};

}  // namespace kvkeep
