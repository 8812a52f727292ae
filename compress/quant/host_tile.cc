#include "compress/quant/host_tile.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/float16.h"
#include "kernels/tile_fit.h"

namespace kvkeep {
namespace {

Plane read_exact(const std::byte* from, PlaneLayout layout, int rows, int columns) {
  Plane plane{rows, columns, std::vector<float>(size_t(rows) * columns)};
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      plane.at(row, column) =
          from_bf16(layout.code(reinterpret_cast<const uint32_t*>(from), row, column));
    }
  }
  return plane;
}

// Gives the unit that the rotated entries count in.
Result<float> rotate(Plane& entries, Plane& rotation) {
  float peak = 0x1p-126F;
  for (const float x : entries.cells) {
    if (!std::isfinite(x)) return fail(ErrorCode::kInvalid, "a key or value is NaN or infinite");
    peak = std::max(peak, std::abs(x));
  }
  const float unit = std::ldexp(1.0F, std::ilogb(peak));
  for (int entry = 0; entry < entries.rows; ++entry) {
    std::vector<float> rotated(entries.columns);
    for (int channel = 0; channel < entries.columns; ++channel) {
      const float x = entries.at(entry, channel) / unit;
      std::ranges::transform(rotated, rotation.row(channel), rotated.begin(),
                             [x](float sum, float cell) { return sum + x * cell; });
    }
    std::ranges::copy(rotated, entries.row(entry).begin());
  }
  return unit;
}

Result<std::vector<std::byte>> download(Device& device, const std::byte* from, size_t bytes) {
  std::vector<std::byte> host(bytes);
  KV_TRY(device.download(from, host));
  return host;
}

// For the keys, and for the values.
Result<std::pair<Plane, Plane>> rotations_of(Device& device, const Piece& piece) {
  const int size = piece.format.head_size;
  if (piece.basis == nullptr) {
    const Plane hadamard{size, size, hadamard_matrix(size)};
    return std::pair(hadamard, hadamard);
  }
  const BasisLayout layout{size};
  KV_ASSIGN(const auto basis, download(device, piece.basis, layout.bytes()));
  return std::pair(
      read_exact(basis.data(), layout.matrix(), size, size),
      read_exact(&basis[layout.output_offset()], layout.matrix(), size, size).transposed());
}

}  // namespace

std::vector<float> hadamard_matrix(int size) {
  const unsigned order = hadamard_order(size);
  std::vector<float> cells(size_t(size) * size);
  for (unsigned cell = 0; cell < cells.size(); ++cell) {
    const unsigned row = cell / size, column = cell % size;
    if (row / order != column / order) continue;
    cells[cell] = (std::popcount(row & column & (order - 1)) % 2 == 0 ? 1 : -1) / std::sqrt(order);
  }
  return cells;
}

Plane Plane::transposed() const {
  Plane other{columns, rows, cells};
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    other.at(cell % columns, cell / columns) = cells[cell];
  }
  return other;
}

Extremes::Extremes(std::span<const float> row, int bits) : top_code((1 << bits) - 1) {
  const auto [least, greatest] = std::ranges::minmax(row);
  step = (greatest - least) / top_code;
  middle = (greatest + least) / 2;
}

uint32_t Extremes::code_of(float x) const {
  return step > 0 ? std::clamp(std::round((x - middle) / step + top_code / 2), 0.0F, top_code) : 0;
}

void write_between_extremes(Plane plane, std::vector<float> scales, float unit, PlaneLayout layout,
                            std::byte* to) {
  const auto halves = [to](int offset) { return reinterpret_cast<uint16_t*>(to + offset); };
  float peak = 0;
  for (size_t cell = 0; cell < plane.cells.size(); ++cell) {
    peak = std::max(peak, std::abs(plane.cells[cell]) / scales[cell % plane.columns]);
  }
  for (int column = 0; column < plane.columns; ++column) {
    const uint16_t scale = to_bf16(fit::column_scale(1 / scales[column], peak, unit));
    halves(layout.scales_offset())[column] = scale;
    scales[column] = from_bf16(scale) / unit;
  }
  for (int row = 0; row < plane.rows; ++row) {
    const std::span<float> balanced = plane.row(row);
    std::ranges::transform(balanced, scales, balanced.begin(), std::divides());
    const Extremes range(balanced, layout.bits);
    halves(layout.steps_offset())[row] = to_fp16(range.step);
    halves(layout.centres_offset())[row] = to_fp16(range.middle);
    for (int column = 0; column < plane.columns; ++column) {
      layout.set_code(reinterpret_cast<uint32_t*>(to), row, column,
                      range.code_of(balanced[column]));
    }
  }
}

Result<Segment> HostTiling::quantize(Device& device, const Piece& piece) const {
  const Piece exact_piece{piece.source, piece.first_entry, piece.entries, piece.source.format};
  KV_ASSIGN(const std::vector<Segment> copy, repack_pieces(device, {&exact_piece, 1}));
  SegmentView from = copy.front().view;
  KV_ASSIGN(auto exact, download(device, from.data, segment_bytes(from.format, from.slots)));
  from.data = exact.data();
  KV_ASSIGN(auto rotations, rotations_of(device, piece));

  SegmentView to = from;
  to.format = piece.format;
  to.basis = piece.basis;
  std::vector<std::byte> tiles(segment_bytes(to.format, to.slots));
  to.data = tiles.data();
  const int channels = to.format.head_size;
  for (int tile = 0; tile < to.used_tiles(); ++tile) {
    const int entries = std::min(kTileSlots, to.entries - tile * kTileSlots);
    const TileLayout source = from.tile_layout(tile), target = to.tile_layout(tile);
    const std::byte* bytes = from.tile_data(tile);
    RotatedTile rotated{
        read_exact(bytes, source.keys(), channels, entries).transposed(),
        read_exact(bytes + source.values_offset(), source.values(), entries, channels)};
    KV_ASSIGN(rotated.key_unit, rotate(rotated.keys, rotations.first));
    KV_ASSIGN(rotated.value_unit, rotate(rotated.values, rotations.second));
    write(std::move(rotated), target, to.tile_data(tile));
    std::memcpy(to.tile_data(tile) + target.biases_offset(), bytes + source.biases_offset(),
                target.bytes() - target.biases_offset());
  }
  KV_ASSIGN(const std::vector<Segment> made, allocate_segments(device, {&to, 1}));
  KV_TRY(device.upload(tiles, made.front().view.data));
  return made.front();
}

Result<std::vector<Segment>> HostTiling::make(Device& device, std::span<const Piece> pieces) const {
  std::vector<Segment> segments;
  for (const Piece& piece : pieces) {
    if (piece.format == piece.source.format) {
      KV_ASSIGN(const std::vector<Segment> copy, repack_pieces(device, {&piece, 1}));
      segments.push_back(copy.front());
    } else {
      KV_ASSIGN(segments.emplace_back(), quantize(device, piece));
    }
  }
  return segments;
}

}  // namespace kvkeep
