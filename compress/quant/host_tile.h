// Tiles that the host makes, for the published recipes. They need no speed, and so are written once
// for all devices.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compress/quant/tiling.h"

namespace kvkeep {

// [size][size]: the rotation of a segment that has no basis.
std::vector<float> hadamard_matrix(int size);

// The part of a plane that holds entries.
struct Plane {
  int rows = 0;
  int columns = 0;
  std::vector<float> cells;

  std::span<float> row(int index) { return {&cells[size_t(index) * columns], size_t(columns)}; }
  float& at(int row, int column) { return cells[size_t(row) * columns + column]; }
  Plane transposed() const;
};

// Rounds each row of plane / scales between its least and its greatest element, into zeroed bytes.
// `scales` has a positive number for each column, which counts in `unit`s as the plane does.
void write_between_extremes(Plane plane, std::vector<float> scales, float unit, PlaneLayout layout,
                            std::byte* to);

// The step and the middle of the range between a row's least and greatest element.
struct Extremes {
  Extremes(std::span<const float> row, int bits);
  uint32_t code_of(float x) const;

  float step = 0;
  float middle = 0;
  float top_code = 0;
};

// One tile's entries, rotated: a row for each entry. Each plane counts in units of a power of two,
// so that no square of it overflows.
struct RotatedTile {
  Plane keys;
  Plane values;
  float key_unit = 1;
  float value_unit = 1;
};

// A Tiling with one coding for all heads, and an orthogonal basis or none.
class HostTiling : public Tiling {
 public:
  using Tiling::Tiling;

  bool on_device() const final { return false; }

 private:
  // Fills the two planes of a zeroed tile.
  virtual void write(RotatedTile entries, TileLayout layout, std::byte* tile) const = 0;

  Result<std::vector<Segment>> make(Device& device, std::span<const Piece> pieces) const final;
  Result<Segment> quantize(Device& device, const Piece& piece) const;
};

}  // namespace kvkeep
