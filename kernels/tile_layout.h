// The bytes of a segment: the same on every device and on disk. CUDA includes this header.
//
// A segment is a run of tiles. Each has 128 slots but the last, which has the remaining multiple
// of 16. A tile is a key plane, a value plane and, if the format has them, a bf16 centre weight for
// each slot and an fp16 logit bias for each slot.
//
// A plane is the matrix of a vector-matrix product: attention sums over its rows and gets a number
// for each column. So keys are [channel][slot], and values are [slot][channel]. It holds
//
//     uint32 words[rows * bits / 32][columns]    32 / bits consecutive rows of one column
//     fp16   step[rows], centre[rows]            tiled planes only; but see KeyCentres
//     bf16   scale[columns]                      tiled planes only
//
// In an exact plane (16 bits) an element is its code, read as bf16. In a tiled plane (2, 3, 4 or 8
// bits) the channels are those of the segment's basis, or else rotated by a Hadamard matrix, and
//
//     element = ((code - (2^bits - 1) / 2) * step[row] + centre[row]) * scale[column]
//
// A word's even rows fill its low half and its odd rows its high half. One mask then yields a
// tensor core's pair of adjacent rows, or four bytes for a CPU's integer dot product, and an exact
// word is the pair that bf16 dot products take.
//
// At 3 bits each 16 rows have a word for each column, and then a shared word for each two columns
// that are 8 apart. All are cut into nibbles as 4-bit words are. Nibble r of a column's own word
// has the code of row r, and above it the top bit of row r + 8. That row's other two bits are in
// nibble r of the shared word, the first column's below the second's.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__CUDACC__)
#define KV_HOST_DEVICE __host__ __device__
#else
#define KV_HOST_DEVICE
#endif

namespace kvkeep {

inline constexpr int kTileSlots = 128;
inline constexpr int kSlotStep = 16;  // Slots and channels come in multiples of this.
inline constexpr int kExactBits = 16;

// |element / scale| is at most this, and so |centre| and step * (2^bits - 1) / 2 are too. The bf16
// scale carries the magnitude, so that fp16 holds the rest whatever the input's range.
inline constexpr float kMaxBalanced = 64;

KV_HOST_DEVICE constexpr int ceil_div(int count, int step) { return (count + step - 1) / step; }
KV_HOST_DEVICE constexpr int round_up(int count, int step) { return ceil_div(count, step) * step; }

// The rotation is block diagonal: each run of this many channels is multiplied by Sylvester's
// Hadamard matrix over the root of its order. It is its own inverse.
KV_HOST_DEVICE constexpr int hadamard_order(int head_size) { return head_size & -head_size; }

// Two words of 4-bit codes, for 16 rows of a column.
struct NibbleWords {
  uint32_t first;
  uint32_t second;
};

// Widens a column's 3-bit codes. The top bit of each nibble of the result is not part of its code.
KV_HOST_DEVICE constexpr NibbleWords widen_three_bits(uint32_t own, uint32_t shared, int column) {
  return {own, (own >> 1 & 0xCCCCCCCC) | (shared >> (column & 8) / 4 & 0x33333333)};
}

// The other way, from nibbles under 8: a column's own word, and its bits of the shared one.
KV_HOST_DEVICE constexpr uint32_t own_word(NibbleWords codes) {
  return codes.first | (codes.second & 0x44444444) << 1;
}
KV_HOST_DEVICE constexpr uint32_t shared_bits(NibbleWords codes, int column) {
  return (codes.second & 0x33333333) << (column & 8) / 4;
}

struct PlaneLayout {
  int bits;
  int rows;
  int columns;

  KV_HOST_DEVICE constexpr bool exact() const { return bits == kExactBits; }
  KV_HOST_DEVICE constexpr int rows_per_word() const { return 32 / bits; }
  KV_HOST_DEVICE constexpr float middle_code() const { return ((1 << bits) - 1) * 0.5F; }

  // Where the code of an element is: which word, and how far up in it. Not at 3 bits.
  KV_HOST_DEVICE constexpr int word_index(int row, int column) const {
    return row / rows_per_word() * columns + column;
  }
  KV_HOST_DEVICE constexpr int code_shift(int row) const {
    return row % 2 * 16 + row % rows_per_word() / 2 * bits;
  }

  // At 3 bits, the two words that hold a column's part of the 16 rows around `row`.
  KV_HOST_DEVICE constexpr int own_word_index(int row, int column) const {
    return row / 16 * (columns / 2 * 3) + column;
  }
  KV_HOST_DEVICE constexpr int shared_word_index(int row, int column) const {
    return own_word_index(row, columns) + column / 16 * 8 + column % 8;
  }

  // One element's code, at any width, for code that needs no speed.
  constexpr uint32_t code(const uint32_t* words, int row, int column) const {
    if (bits != 3) return words[word_index(row, column)] >> code_shift(row) & ((1U << bits) - 1);
    const NibbleWords codes = widen_three_bits(words[own_word_index(row, column)],
                                               words[shared_word_index(row, column)], column);
    return (row % 16 < 8 ? codes.first : codes.second) >> PlaneLayout{4, 0, 0}.code_shift(row) & 7;
  }
  constexpr void set_code(uint32_t* words, int row, int column, uint32_t value) const {
    const uint32_t change = code(words, row, column) ^ value;
    if (bits != 3) {
      words[word_index(row, column)] ^= change << code_shift(row);
      return;
    }
    const uint32_t nibble = change << PlaneLayout{4, 0, 0}.code_shift(row);
    const NibbleWords codes = row % 16 < 8 ? NibbleWords{nibble, 0} : NibbleWords{0, nibble};
    words[own_word_index(row, column)] ^= own_word(codes);
    words[shared_word_index(row, column)] ^= shared_bits(codes, column);
  }

  // In bytes from the plane's start.
  KV_HOST_DEVICE constexpr int steps_offset() const { return rows * columns * bits >> 3; }
  KV_HOST_DEVICE constexpr int centres_offset() const { return steps_offset() + 2 * rows; }
  KV_HOST_DEVICE constexpr int scales_offset() const { return steps_offset() + 4 * rows; }
  KV_HOST_DEVICE constexpr int bytes() const {
    return exact() ? steps_offset() : scales_offset() + 2 * columns;
  }
};

// What multiplies the centres of a tiled key plane:
//
//     element = (code - (2^bits - 1) / 2) * step[row] * scale[column] + centre[row] *
//     weight[column]
enum class KeyCentres : int8_t {
  kScaled,  // The column's scale, as in a value plane.
  // With these two the centres are bf16, in the keys' own units, and kMaxBalanced bounds only
  // step * (2^bits - 1) / 2.
  kShared,   // 1
  kPerSlot,  // The slot's centre weight, as keys that were quantized a token at a time need.
};

// Both widths are 16, or each is 2, 3, 4 or 8.
struct SegmentFormat {
  int16_t head_size = 0;
  int8_t key_bits = kExactBits;
  int8_t value_bits = kExactBits;
  bool biased = false;
  KeyCentres key_centres = KeyCentres::kScaled;  // Always this in an exact segment.

  KV_HOST_DEVICE constexpr bool exact() const { return key_bits == kExactBits; }
  bool operator==(const SegmentFormat&) const = default;
};

struct TileLayout {
  SegmentFormat format;
  int slots;

  KV_HOST_DEVICE constexpr PlaneLayout keys() const {
    return {format.key_bits, format.head_size, slots};
  }
  KV_HOST_DEVICE constexpr PlaneLayout values() const {
    return {format.value_bits, slots, format.head_size};
  }

  // In bytes from the tile's start, where the keys are.
  KV_HOST_DEVICE constexpr int values_offset() const { return keys().bytes(); }
  KV_HOST_DEVICE constexpr int centre_weights_offset() const {
    return values_offset() + values().bytes();
  }
  KV_HOST_DEVICE constexpr int biases_offset() const {
    return centre_weights_offset() + (format.key_centres == KeyCentres::kPerSlot ? 2 * slots : 0);
  }
  KV_HOST_DEVICE constexpr int bytes() const {
    return biases_offset() + (format.biased ? 2 * slots : 0);
  }
};

// The true size of a segment of `slots` slots, a multiple of kSlotStep. Always a multiple of 32.
KV_HOST_DEVICE constexpr size_t segment_bytes(SegmentFormat format, int slots) {
  const int rest = slots % kTileSlots;
  return static_cast<size_t>(slots / kTileSlots) * TileLayout{format, kTileSlots}.bytes() +
         (rest == 0 ? 0 : TileLayout{format, rest}.bytes());
}

// A basis says what a tiled segment's stored channels mean. It is two invertible matrices, each an
// exact plane, by which row vectors are multiplied:
//
//     logit = (query * query matrix) . stored key        [model's channel][stored channel]
//     value = stored value * output matrix               [stored channel][model's channel]
struct BasisLayout {
  int head_size;

  KV_HOST_DEVICE constexpr PlaneLayout matrix() const { return {kExactBits, head_size, head_size}; }
  // In bytes from the basis's start, where the query matrix is.
  KV_HOST_DEVICE constexpr int output_offset() const { return matrix().bytes(); }
  KV_HOST_DEVICE constexpr int bytes() const { return 2 * matrix().bytes(); }
};

// Cache entries of one KV head, in a device's memory. Slots past `entries` are never attended to,
// but may be multiplied by zero, so they hold finite numbers: zeroed bytes will do.
struct SegmentView {
  std::byte* data = nullptr;  // Aligned to 32 bytes; 64 is faster.
  SegmentFormat format;
  int32_t entries = 0;
  int32_t slots = 0;  // A multiple of kSlotStep, at least `entries`.
  // The keys count as this many positions later than where RoPE put them. Attention turns the
  // query back by as much, so a segment moves without being rewritten.
  int32_t position_offset = 0;
  // Aligned as `data` is. Null in an exact segment, and for the Hadamard rotation. It meets the
  // query after that is turned. Neighbours with the same address and position offset share the
  // products.
  const std::byte* basis = nullptr;

  KV_HOST_DEVICE constexpr int used_tiles() const { return ceil_div(entries, kTileSlots); }
  KV_HOST_DEVICE constexpr std::byte* tile_data(int tile) const {
    return data + static_cast<size_t>(tile) * TileLayout{format, kTileSlots}.bytes();
  }
  KV_HOST_DEVICE constexpr TileLayout tile_layout(int tile) const {
    const int left = slots - tile * kTileSlots;
    return {format, left < kTileSlots ? left : kTileSlots};
  }
};

}  // namespace kvkeep
