#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/float16.h"

namespace kvkeep::reference {
namespace {

template <class T>
T load(const std::byte* array, int index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* array, int index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

Rows transpose(const Rows& rows) {
  Rows columns(rows[0].size(), Vector(rows.size()));
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t column = 0; column < columns.size(); ++column) {
      columns[column][row] = rows[row][column];
    }
  }
  return columns;
}

double step_of(const std::byte* plane, PlaneLayout layout, int row) {
  return from_fp16(load<uint16_t>(plane + layout.steps_offset(), row));
}

double centre_of(const std::byte* plane, PlaneLayout layout, int row) {
  return from_fp16(load<uint16_t>(plane + layout.centres_offset(), row));
}

double scale_of(const std::byte* plane, PlaneLayout layout, int column) {
  return from_bf16(load<uint16_t>(plane + layout.scales_offset(), column));
}

// Here and below, a plane that is not `centred` has centres of zero.
Rows read_plane(const std::byte* plane, PlaneLayout layout, bool centred = true) {
  Rows rows(layout.rows, Vector(layout.columns));
  for (int row = 0; row < layout.rows; ++row) {
    const double step = layout.exact() ? 0 : step_of(plane, layout, row);
    const double centre = layout.exact() || !centred ? 0 : centre_of(plane, layout, row);
    for (int column = 0; column < layout.columns; ++column) {
      const int code = layout.code(reinterpret_cast<const uint32_t*>(plane), row, column);
      rows[row][column] = layout.exact() ? from_bf16(code)
                                         : ((code - layout.middle_code()) * step + centre) *
                                               scale_of(plane, layout, column);
    }
  }
  return rows;
}

// Stores the column scales and the rows' ranges, and leaves `rows` holding the codes.
void quantize(Rows& rows, std::byte* plane, PlaneLayout layout, bool centred) {
  const Rows columns = transpose(rows);
  Vector scales(layout.columns);
  for (int column = 0; column < layout.columns; ++column) {
    const double spread = norm(columns[column]) / std::sqrt(layout.rows);
    store(plane + layout.scales_offset(), column, to_bf16(std::max(spread, 1e-30)));
    scales[column] = scale_of(plane, layout, column);
  }
  const double top = 2 * layout.middle_code();
  for (int row = 0; row < layout.rows; ++row) {
    std::ranges::transform(rows[row], scales, rows[row].begin(), std::divides());
    auto [low, high] = std::ranges::minmax(rows[row]);
    if (!centred) {
      high = std::max(high, -low);
      low = -high;
    }
    store(plane + layout.steps_offset(), row, to_fp16((high - low) / top));
    store(plane + layout.centres_offset(), row, to_fp16((high + low) / 2));
    const double step = std::max(step_of(plane, layout, row), 1e-30);
    const double centre = centre_of(plane, layout, row);
    for (double& element : rows[row]) {
      element = std::clamp(std::round((element - centre) / step + top / 2), 0.0, top);
    }
  }
}

void write_plane(Rows rows, std::byte* plane, PlaneLayout layout, bool centred = true) {
  if (!layout.exact()) quantize(rows, plane, layout, centred);
  for (int row = 0; row < layout.rows; ++row) {
    for (int column = 0; column < layout.columns; ++column) {
      const double element = rows[row][column];
      const uint32_t code = layout.exact() ? to_bf16(element) : static_cast<uint32_t>(element);
      layout.set_code(reinterpret_cast<uint32_t*>(plane), row, column, code);
    }
  }
}

// Into or out of the channels that a segment stores, by `matrix` if it has a basis.
Vector change_channels(const Vector& vector, const Segment& segment, Rows Basis::*matrix) {
  if (segment.basis) return multiply(vector, *segment.basis.*matrix);
  return segment.format.exact() ? vector : rotate_channels(vector);
}

// By Gauss-Jordan elimination in place, with the rows' exchanges undone at the end.
Rows invert(Rows matrix) {
  const size_t size = matrix.size();
  std::vector<size_t> pivots(size);
  for (size_t i = 0; i < size; ++i) {
    const auto largest = std::ranges::max_element(
        matrix.begin() + i, matrix.end(), {}, [&](const Vector& row) { return std::abs(row[i]); });
    pivots[i] = largest - matrix.begin();
    matrix[i].swap(*largest);
    const double pivot = std::exchange(matrix[i][i], 1);
    for (double& element : matrix[i]) element /= pivot;
    for (size_t row = 0; row < size; ++row) {
      if (row == i) continue;
      const double factor = std::exchange(matrix[row][i], 0);
      for (size_t column = 0; column < size; ++column)
        matrix[row][column] -= factor * matrix[i][column];
    }
  }
  for (size_t i = size; i-- > 0;) {
    for (Vector& row : matrix) std::swap(row[i], row[pivots[i]]);
  }
  return matrix;
}

// Stores the centre weights of a tile whose keys have them, and takes the centres' part off the
// keys. Returns the centres, which belong where quantize() writes its own.
std::vector<uint16_t> take_centres(Rows& keys, std::byte* tile, TileLayout layout) {
  const bool per_slot = layout.format.key_centres == KeyCentres::kPerSlot;
  std::vector<uint16_t> centres;
  Vector rounded;
  for (const double centre : mean(keys))
    rounded.push_back(from_bf16(centres.emplace_back(to_bf16(centre))));
  for (int slot = 0; slot < layout.slots; ++slot) {
    const double share = dot(keys[slot], rounded) / std::max(dot(rounded, rounded), 1e-300);
    const uint16_t weight = to_bf16(per_slot ? share : 1);
    if (per_slot) store(tile + layout.centre_weights_offset(), slot, weight);
    for (size_t i = 0; i < rounded.size(); ++i) keys[slot][i] -= from_bf16(weight) * rounded[i];
  }
  return centres;
}

void write_keys(Rows keys, std::byte* tile, TileLayout layout) {
  if (layout.format.key_centres == KeyCentres::kScaled)
    return write_plane(transpose(keys), tile, layout.keys());
  const std::vector<uint16_t> centres = take_centres(keys, tile, layout);
  write_plane(transpose(keys), tile, layout.keys(), false);
  std::memcpy(tile + layout.keys().centres_offset(), centres.data(), 2 * centres.size());
}

Rows read_keys(const std::byte* tile, TileLayout layout) {
  const KeyCentres form = layout.format.key_centres;
  Rows keys = transpose(read_plane(tile, layout.keys(), form == KeyCentres::kScaled));
  for (int slot = 0; form != KeyCentres::kScaled && slot < layout.slots; ++slot) {
    const double weight =
        form == KeyCentres::kShared
            ? 1
            : from_bf16(load<uint16_t>(tile + layout.centre_weights_offset(), slot));
    for (int i = 0; i < layout.format.head_size; ++i) {
      keys[slot][i] += weight * from_bf16(load<uint16_t>(tile + layout.keys().centres_offset(), i));
    }
  }
  return keys;
}

SegmentView read_only_view(const Segment& segment) {
  return segment.at(const_cast<std::byte*>(segment.bytes.data()));
}

}  // namespace

Basis::Basis(const Rows& query_matrix, const Rows& output_matrix) {
  const BasisLayout layout{static_cast<int>(query_matrix.size())};
  bytes.resize(layout.bytes());
  write_plane(query_matrix, bytes.data(), layout.matrix());
  write_plane(output_matrix, bytes.data() + layout.output_offset(), layout.matrix());
  query = read_plane(bytes.data(), layout.matrix());
  key_decoder = transpose(query);
  key_encoder = invert(key_decoder);
  value_decoder = read_plane(bytes.data() + layout.output_offset(), layout.matrix());
  value_encoder = invert(value_decoder);
}

Vector rotate_channels(const Vector& vector) {
  Vector rotated = vector;
  const size_t order = hadamard_order(vector.size());
  for (size_t half = 1; half < order; half *= 2) {
    for (size_t i = 0; i < rotated.size(); ++i) {
      if ((i & half) != 0) continue;
      const double difference = rotated[i] - rotated[i + half];
      rotated[i] = (rotated[i] + rotated[i + half]) / std::sqrt(2.0);
      rotated[i + half] = difference / std::sqrt(2.0);
    }
  }
  return rotated;
}

Vector rope(const Vector& vector, std::span<const float> frequencies, int position) {
  Vector turned(vector.size());
  const size_t half = vector.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * frequencies[i];
    turned[i] = vector[i] * std::cos(angle) - vector[i + half] * std::sin(angle);
    turned[i + half] = vector[i + half] * std::cos(angle) + vector[i] * std::sin(angle);
  }
  return turned;
}

Segment encode(const Entries& entries, SegmentFormat format, int slots,
               std::shared_ptr<const Basis> basis) {
  const int count = entries.keys.size();
  Segment segment{std::vector<std::byte>(segment_bytes(format, slots)), format, count, slots};
  segment.basis = std::move(basis);
  const SegmentView view = segment.at(segment.bytes.data());
  for (int tile = 0; count > 0 && tile * kTileSlots < slots; ++tile) {
    const TileLayout layout = view.tile_layout(tile);
    std::byte* data = view.tile_data(tile);
    Rows keys;
    Rows values;
    for (int slot = 0; slot < layout.slots; ++slot) {
      const int entry = (tile * kTileSlots + slot) % count;
      keys.push_back(change_channels(entries.keys[entry], segment, &Basis::key_encoder));
      values.push_back(change_channels(entries.values[entry], segment, &Basis::value_encoder));
      if (format.biased) store(data + layout.biases_offset(), slot, to_fp16(entries.biases[entry]));
    }
    write_keys(keys, data, layout);
    write_plane(values, data + layout.values_offset(), layout.values());
  }
  return segment;
}

Entries decode(const Segment& segment, int count) {
  const SegmentView view = read_only_view(segment);
  Entries entries;
  for (int tile = 0; tile * kTileSlots < count; ++tile) {
    const TileLayout layout = view.tile_layout(tile);
    const std::byte* data = view.tile_data(tile);
    const Rows keys = read_keys(data, layout);
    const Rows values = read_plane(data + layout.values_offset(), layout.values());
    for (int slot = 0; slot < std::min(kTileSlots, count - tile * kTileSlots); ++slot) {
      entries.keys.push_back(change_channels(keys[slot], segment, &Basis::key_decoder));
      entries.values.push_back(change_channels(values[slot], segment, &Basis::value_decoder));
      if (!segment.format.biased) continue;
      entries.biases.push_back(from_fp16(load<uint16_t>(data + layout.biases_offset(), slot)));
    }
  }
  return entries;
}

double largest_balanced(const Segment& segment) {
  const SegmentView view = read_only_view(segment);
  double largest = 0;
  const auto scan = [&](const std::byte* plane, PlaneLayout layout, bool centred) {
    for (int row = 0; row < layout.rows; ++row) {
      const double reach = std::abs(step_of(plane, layout, row)) * layout.middle_code();
      largest = std::max(largest, (centred ? std::abs(centre_of(plane, layout, row)) : 0) + reach);
    }
  };
  for (int tile = 0; tile < view.used_tiles(); ++tile) {
    const TileLayout layout = view.tile_layout(tile);
    scan(view.tile_data(tile), layout.keys(), segment.format.key_centres == KeyCentres::kScaled);
    scan(view.tile_data(tile) + layout.values_offset(), layout.values(), true);
  }
  return largest;
}

void Attention::add(const Vector& query, const Entries& entries, int count) {
  for (int entry = 0; entry < count; ++entry) {
    const double bias = entries.biases.empty() ? 0 : entries.biases[entry];
    logits_.push_back(dot(query, entries.keys[entry]) / std::sqrt(query.size()) + bias);
    values_.push_back(&entries.values[entry]);
  }
}

double Attention::log_sum_exp() const {
  const double peak = std::ranges::max(logits_);
  double sum = 0;
  for (const double logit : logits_) sum += std::exp(logit - peak);
  return peak + std::log(sum);
}

Vector Attention::weights() const {
  const double total = log_sum_exp();
  Vector weights = logits_;
  for (double& weight : weights) weight = std::exp(weight - total);
  return weights;
}

Vector Attention::output() const {
  const Vector shares = weights();
  Vector output(values_[0]->size());
  for (size_t entry = 0; entry < shares.size(); ++entry) {
    for (size_t i = 0; i < output.size(); ++i) output[i] += shares[entry] * (*values_[entry])[i];
  }
  return output;
}

std::vector<float> rope_frequencies(int head_size) {
  std::vector<float> frequencies(head_size / 2);
  for (int i = 0; i < head_size / 2; ++i) frequencies[i] = std::pow(1e4, -2.0 * i / head_size);
  return frequencies;
}

Vector multiply(const Vector& vector, const Rows& matrix) {
  Vector product(matrix[0].size());
  for (size_t row = 0; row < vector.size(); ++row) {
    for (size_t i = 0; i < product.size(); ++i) product[i] += vector[row] * matrix[row][i];
  }
  return product;
}

std::vector<float> flatten(const Rows& rows) {
  std::vector<float> elements;
  for (const Vector& row : rows) elements.insert(elements.end(), row.begin(), row.end());
  return elements;
}

Vector mean(const Rows& rows) {
  Vector mean(rows[0].size());
  for (const Vector& row : rows) {
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += row[i] / rows.size();
  }
  return mean;
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double norm(const Vector& vector) { return std::sqrt(dot(vector, vector)); }

double distance(const Vector& a, const Vector& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

}  // namespace kvkeep::reference
