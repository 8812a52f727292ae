#include "compress/quant/kvarn.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/quant/host_tile.h"

namespace kvkeep {
namespace {

constexpr Windows kKvarnWindows = {.first = kTileSlots, .whole_tiles = true};
constexpr int kRounds = 8;
constexpr float kLeastScale = 0.740818F;     // e^-0.3
constexpr float kGreatestScale = 22026.47F;  // e^10

// One axis of a plane: its lines as the rows of `lines`, and a scale for each.
struct Axis {
  explicit Axis(Plane plane) : lines(std::move(plane)), scales(lines.rows, 1) {}

  // Each line's sample deviation, under both axes' scales.
  std::vector<float> deviations(const Axis& across) {
    std::vector<float> sums(lines.rows), squares(lines.rows);
    for (int i = 0; i < lines.columns; ++i) {
      const float* crossing = &across.lines.cells[size_t(i) * lines.rows];
      const float gain = 1 / across.scales[i];
      for (int line = 0; line < lines.rows; ++line) {
        const float x = crossing[line] * gain;
        sums[line] += x;
        squares[line] += x * x;
      }
    }
    for (int line = 0; line < lines.rows; ++line) {
      const float spread = std::max(0.0F, squares[line] - sums[line] * sums[line] / lines.columns);
      squares[line] = std::sqrt(spread / std::max(1, lines.columns - 1)) / scales[line];
    }
    return squares;
  }

  void even_out(const Axis& across) {
    std::ranges::transform(scales, deviations(across), scales.begin(), [](float old, float found) {
      return std::clamp(old * std::clamp(found, 1e-3F, 1e3F), kLeastScale, kGreatestScale);
    });
  }

  float unevenness(const Axis& across) {
    const auto [least, greatest] = std::ranges::minmax(deviations(across));
    return greatest / std::max(least, 1e-8F);
  }

  Plane lines;
  std::vector<float> scales;
};

// The columns' scales of the most even round. The rows' scales cancel in the rounding.
std::vector<float> balance(Plane plane) {
  // The scales have a floor, which would turn the balancing off on a tile of small values.
  const float squares =
      std::inner_product(plane.cells.begin(), plane.cells.end(), plane.cells.begin(), 1e-30F);
  for (float& x : plane.cells) x /= std::sqrt(squares / plane.cells.size());

  Axis columns(plane.transposed()), rows(std::move(plane));
  std::vector<float> best = columns.scales;
  float least = columns.unevenness(rows) + rows.unevenness(columns);
  for (int round = 0; round < kRounds; ++round) {
    columns.even_out(rows);
    rows.even_out(columns);
    const float unevenness = columns.unevenness(rows) + rows.unevenness(columns);
    if (unevenness > least) continue;
    least = unevenness;
    best = columns.scales;
  }
  return best;
}

class Kvarn final : public HostTiling {
 public:
  explicit Kvarn(Widths widths) : HostTiling(kKvarnWindows), widths_(widths) {}

  std::string text() const override {
    return fmt::format("kvarn:k{}v{}", widths_.keys, widths_.values);
  }

  bool calibrated() const override { return false; }

  Result<std::vector<Coding>> codings(int heads, const Calibration* /*none*/) const override {
    return codings_for_size(heads);
  }

 private:
  std::vector<Coding> codings_for_size(int heads) const override {
    return std::vector(heads, Coding{widths_, KeyCentres::kScaled});
  }

  void write(RotatedTile entries, TileLayout layout, std::byte* tile) const override {
    const Plane keys = entries.keys.transposed();
    write_between_extremes(keys, balance(keys), entries.key_unit, layout.keys(), tile);
    write_between_extremes(entries.values, balance(entries.values), entries.value_unit,
                           layout.values(), tile + layout.values_offset());
  }

  Widths widths_;
};

}  // namespace

TilingPointer parse_kvarn(std::string_view arguments) {
  if (arguments != "k2v2" && arguments != "k4v2" && arguments != "k4v4") return nullptr;
  return std::make_shared<Kvarn>(parse_widths(arguments).value_or(Widths()));
}

}  // namespace kvkeep
