// What the quantizing methods share. A new one is a file with a Tiling and its parser, and a row of
// the table in compress/policy.cc.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "compress/quant/calibration.h"
#include "runtime/kv_cache.h"

namespace kvkeep {

// The entries of a head that stay exact.
struct Windows {
  int first = 0;
  int recent = 0;
  bool whole_tiles = false;  // If set, those that don't fill a tile stay too.
};

struct Widths {
  int8_t keys = 0;
  int8_t values = 0;

  bool operator==(const Widths&) const = default;
};

// Reads "kNvM".
std::optional<Widths> parse_widths(std::string_view text);

// How one head's entries are tiled.
struct Coding {
  Widths widths;
  KeyCentres key_centres = KeyCentres::kShared;
  const std::byte* basis = nullptr;
  BasisEncoder encoder;

  // A run of an exact segment, on its way into this coding.
  Piece piece(const SegmentView& source, int first_entry, int entries) const;

  bool operator==(const Coding& other) const {
    return widths == other.widths && key_centres == other.key_centres && basis == other.basis;
  }
};

// The last stage of a policy: it turns a head's exact entries, but for its windows, into tiles. It
// has no state that changes.
class Tiling {
 public:
  explicit Tiling(Windows windows) : windows_(windows) {}
  virtual ~Tiling() = default;

  // The one spelling, with the method's name.
  virtual std::string text() const = 0;

  virtual bool calibrated() const = 0;

  // For all `heads` of a model, layer after layer. `calibration` is null unless calibrated(), and
  // for a model that has none.
  virtual Result<std::vector<Coding>> codings(int heads, const Calibration* calibration) const = 0;

  // Whether the device's own quantizer makes the tiles, so that a fit can round with it.
  virtual bool on_device() const { return true; }

  // These take codings() of the cache's model. The first replaces the segments of a layer, all of
  // which are closed, and the second acts as a Sealer.
  Status apply(KvCache& cache, int layer, std::span<const Coding> codings) const;
  Status seal(KvCache& cache, int layer, std::span<const Coding> codings) const;

  // The true size that apply() gives `heads` heads, each of which is one segment like this.
  size_t predict_bytes(const SegmentView& head, int heads) const;

 protected:
  const Windows& windows() const { return windows_; }

  // As repack_pieces().
  virtual Result<std::vector<Segment>> make(Device& device, std::span<const Piece> pieces) const {
    return repack_pieces(device, pieces);
  }

  // Codings that take as many bytes in all as codings(), without a calibration.
  virtual std::vector<Coding> codings_for_size(int heads) const = 0;

 private:
  std::vector<Piece> cut(std::span<const SegmentView> head, const Coding& coding) const;

  Windows windows_;
};

using TilingPointer = std::shared_ptr<const Tiling>;

}  // namespace kvkeep
