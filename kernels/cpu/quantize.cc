#include "kernels/cpu/quantize.h"

#include <cstring>

#include "kernels/cpu/float_product.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/plane_fit.h"
#include "kernels/cpu/rotations.h"
#include "kernels/tile_fit.h"

HWY_BEFORE_NAMESPACE();
namespace kvkeep::cpu::KV_TARGET {
namespace {

// Widens an exact plane into `to`, and sets the magnitude. False if an element is not finite.
bool read(const std::byte* exact, FloatPlane& plane, float* to) {
  const int rows = plane.layout.rows, columns = plane.layout.columns;
  const hn::ScalableTag<int16_t> halves;
  auto largest = hn::Zero(halves);
  for (int word = 0; word < rows / 2 * columns; word += kLanes) {
    const U32 sizes = hn::And(load_words(exact + 4 * word), hn::Set(kU32, 0x7FFF7FFF));
    largest = hn::Max(largest, hn::BitCast(halves, sizes));
  }
  const uint32_t largest_bits = hn::GetLane(hn::MaxOfLanes(halves, largest));
  if (largest_bits >= fit::kBf16Infinity) return false;

  plane.magnitude = fit::plane_magnitude(largest_bits);
  const F32 inverse = splat(1 / plane.magnitude);
  for (int row = 0; row < rows; row += 2) {
    for (int column = 0; column < columns; column += kLanes) {
      const U32 pairs = load_words(exact + 4 * (row / 2 * columns + column));
      store(low_bf16(pairs) * inverse, to + row * columns + column);
      store(high_bf16(pairs) * inverse, to + (row + 1) * columns + column);
    }
  }
  return true;
}

// `fields` says where the codes go, and may be wider than they are.
void pack_words(const FloatPlane& plane, PlaneLayout fields, std::byte* to) {
  const int pairs = fields.rows_per_word() / 2;
  for (int row = 0; row < fields.rows; row += 2 * pairs) {
    std::byte* words = to + 4 * fields.word_index(row, 0);
    for (int column = 0; column < fields.columns; column += kLanes) {
      // Each half of a word is a whole number that a float holds exactly.
      F32 even = splat(0), odd = splat(0);
      for (int pair = pairs - 1; pair >= 0; --pair) {
        const float* codes = plane.code_row(row + 2 * pair) + column;
        even = hn::MulAdd(even, splat(1 << fields.bits), load(codes));
        odd = hn::MulAdd(odd, splat(1 << fields.bits), load(codes + fields.columns));
      }
      const auto word =
          hn::Or(hn::ConvertTo(kI32, even), hn::ShiftLeft<16>(hn::ConvertTo(kI32, odd)));
      store_words(hn::BitCast(kU32, word), words + 4 * column);
    }
  }
}

// From the words of a 4-bit plane whose codes are under 8.
void narrow_to_three_bits(const std::byte* nibbles, PlaneLayout layout, std::byte* plane) {
  const PlaneLayout wide{4, layout.rows, layout.columns};
  for (int row = 0; row < layout.rows; row += kSlotStep) {
    for (int column = 0; column < layout.columns; column += kSlotStep) {
      uint32_t first[kSlotStep];
      uint32_t second[kSlotStep];
      uint32_t own[kSlotStep];
      uint32_t shared[kSlotStep / 2];
      std::memcpy(first, nibbles + 4 * wide.word_index(row, column), sizeof(first));
      std::memcpy(second, nibbles + 4 * wide.word_index(row + 8, column), sizeof(second));
      for (int i = 0; i < kSlotStep; ++i) own[i] = own_word({first[i], second[i]});
      for (int i = 0; i < kSlotStep / 2; ++i) {
        shared[i] =
            shared_bits({first[i], second[i]}, 0) | shared_bits({first[i + 8], second[i + 8]}, 8);
      }
      std::memcpy(plane + 4 * layout.own_word_index(row, column), own, sizeof(own));
      std::memcpy(plane + 4 * layout.shared_word_index(row, column), shared, sizeof(shared));
    }
  }
}

void pack_codes(const FloatPlane& plane, std::byte* to) {
  if (plane.layout.bits != 3) return pack_words(plane, plane.layout, to);
  auto* nibbles = reinterpret_cast<std::byte*>(plane.elements);
  pack_words(plane, {4, plane.layout.rows, plane.layout.columns}, nibbles);
  narrow_to_three_bits(nibbles, plane.layout, to);
}

}  // namespace

bool quantize_tile(const std::byte* exact, int entries, TileLayout layout,
                   const BasisEncoder& encoder, std::byte* tile) {
  thread_local Scratch scratch;
  const int size = layout.format.head_size, slots = layout.slots;
  float* elements = scratch.floats(2 * size * slots);
  float* codes = elements + size * slots;
  const bool encoded = encoder.keys != nullptr;

  FloatPlane keys{layout.keys(), entries, 1, elements, codes};
  if (!read(exact, keys, encoded ? codes : elements)) return false;
  if (encoded) {
    multiply_floats({encoder.keys, codes, elements, size, size, slots, true});
  } else {
    hadamard_columns(size, slots, elements);
  }
  fit_keys(keys, encoder.key_feedback, tile);
  pack_codes(keys, tile);

  FloatPlane values{layout.values(), entries, 1, elements, codes};
  const TileLayout exact_layout{{.head_size = layout.format.head_size}, slots};
  if (!read(exact + exact_layout.values_offset(), values, encoded ? codes : elements)) return false;
  if (encoded) {
    multiply_floats({codes, encoder.values, elements, slots, size, size});
  } else {
    for (int row = 0; row < entries; ++row) hadamard(size, values.row(row));
  }
  fit_values(values, tile + layout.values_offset());
  pack_codes(values, tile + layout.values_offset());
  return true;
}

}  // namespace kvkeep::cpu::KV_TARGET
HWY_AFTER_NAMESPACE();
