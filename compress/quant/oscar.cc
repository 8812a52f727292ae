#include "compress/quant/oscar.h"

#include <algorithm>
#include <cmath>

#include "compress/quant/host_tile.h"
#include "kernels/float16.h"

namespace kvkeep {
namespace {

constexpr Windows kOscarWindows = {.first = 64, .recent = 256};
constexpr Widths kWidths = {2, 2};
constexpr double kKeyQuantile = 0.96;
constexpr double kValueQuantile = 0.92;

// Clips each entry at a quantile of its own magnitudes.
void clip(Plane& entries, double quantile) {
  std::vector<float> sizes(entries.columns);
  const auto limit = sizes.begin() + static_cast<int>(quantile * entries.columns);
  for (int entry = 0; entry < entries.rows; ++entry) {
    std::ranges::transform(entries.row(entry), sizes.begin(), [](float x) { return std::abs(x); });
    std::ranges::nth_element(sizes, limit);
    for (float& x : entries.row(entry)) x = std::clamp(x, -*limit, *limit);
  }
}

// Every channel has a step and a centre of kChannelUnit, so a slot's scale and weight are its
// range.
void write_keys(Plane& keys, float unit, TileLayout layout, std::byte* tile) {
  constexpr float kChannelUnit = 32;  // A rotation grows no element by more than this.
  const auto halves = [tile](int offset) { return reinterpret_cast<uint16_t*>(tile + offset); };
  const PlaneLayout plane = layout.keys();
  std::fill_n(halves(plane.steps_offset()), plane.rows, to_fp16(kChannelUnit));
  std::fill_n(halves(plane.centres_offset()), plane.rows, to_bf16(kChannelUnit));
  for (int slot = 0; slot < keys.rows; ++slot) {
    const Extremes range(keys.row(slot), plane.bits);
    halves(plane.scales_offset())[slot] = to_bf16(range.step / kChannelUnit * unit);
    halves(layout.centre_weights_offset())[slot] = to_bf16(range.middle / kChannelUnit * unit);
    for (int channel = 0; channel < plane.rows; ++channel) {
      plane.set_code(reinterpret_cast<uint32_t*>(tile), channel, slot,
                     range.code_of(keys.at(slot, channel)));
    }
  }
}

class Oscar final : public HostTiling {
 public:
  Oscar() : HostTiling(kOscarWindows) {}

  std::string text() const override { return std::string(kOscarForm); }

  bool calibrated() const override { return true; }

  Result<std::vector<Coding>> codings(int heads, const Calibration* calibration) const override {
    if (calibration == nullptr) return fail(ErrorCode::kInvalid, "oscar needs a calibration");
    std::vector<Coding> codings = codings_for_size(heads);
    for (int head = 0; head < heads; ++head) codings[head].basis = calibration->oscar_basis(head);
    return codings;
  }

 private:
  std::vector<Coding> codings_for_size(int heads) const override {
    return std::vector(heads, Coding{kWidths, KeyCentres::kPerSlot});
  }

  void write(RotatedTile entries, TileLayout layout, std::byte* tile) const override {
    clip(entries.keys, kKeyQuantile);
    clip(entries.values, kValueQuantile);
    write_keys(entries.keys, entries.key_unit, layout, tile);
    write_between_extremes(entries.values, std::vector<float>(entries.values.columns, 1),
                           entries.value_unit, layout.values(), tile + layout.values_offset());
  }
};

}  // namespace

TilingPointer parse_oscar(std::string_view arguments) {
  return arguments == "k2v2" ? std::make_shared<Oscar>() : nullptr;
}

}  // namespace kvkeep
