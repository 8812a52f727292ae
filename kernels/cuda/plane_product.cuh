// Eight vectors times one plane of a tile, on the tensor cores, straight from the packed words.
//
// Queries times keys and weights times values are both this product. The plane is the matrix
// instruction's 16 x 16 operand, so none of the instruction is spent on padding the plane, and it
// goes from global memory to registers with no stop in shared memory.
//
// The work is cut into blocks of 64 rows and 64 columns. With g = lane / 4 and c = lane % 4, a lane
// gives rows 16 c to 16 c + 15 of vector g, and gets 8 columns of the results of vectors 2 c and
// 2 c + 1. That order lets each lane load 16 bytes at a time, and the warp whole sectors.
#pragma once

#include "kernels/cuda/warp.cuh"

namespace kvkeep::cuda {

inline constexpr int kBlockSide = 64;

// A lane's 16 rows of one vector, as pairs of 16-bit floats: bf16 for an exact plane, and otherwise
// fp16 of magnitude at most 1. Rows past the plane's last are zero.
//
// The remainder is what rounding took, or zero. It matters where it meets large numbers, so it is
// multiplied by an exact plane and by a tiled one's centres, but not by its codes.
struct VectorBlock {
  struct {
    uint32_t rounded;
    uint32_t remainder;
  } pairs[8];
};

struct RowPairs {
  uint32_t at[8];
};

// A lane's results in one block: [which of its 8 columns][which of its 2 vectors].
using ColumnResults = float[8][2];

// A lane's result `index` is of column first_result_column() + result_offset(index) of the block.
KV_DEVICE int first_result_column() { return lane_index() / 8 * 16 + (lane_index() & 4); }
KV_DEVICE int result_offset(int index) { return index / 4 * 8 + index % 4; }

// A code is never converted to a number. Masked where it lies in the low byte of a half, it already
// is a subnormal fp16, code * 2^(shift - 24), and the folded vector makes up for the shift. So a
// tiled plane's results come out smaller than the true ones by this factor.
inline constexpr float kFoldGain = 256;  // With kMaxBalanced, this keeps the folded vector in fp16.
inline constexpr float kTiledResultGain = kFoldGain / (1 << 24);

template <int Bits>
struct Codes {
  static constexpr int kFieldBits = round_up(Bits, 2);  // 3-bit codes are widened to nibbles.
  static constexpr int kWords = kFieldBits / 2;         // For 16 rows of a column.
  static constexpr int kPairsPerWord = 16 / kFieldBits;

  static KV_DEVICE int shift(int pair) { return pair % kPairsPerWord * kFieldBits % 8; }

  static KV_DEVICE uint32_t pair_of(uint32_t word, int pair) {
    if (Bits == kExactBits) return word;
    const uint32_t bytes = pair % kPairsPerWord * kFieldBits < 8 ? word : word >> 8;
    return bytes & ((1U << Bits) - 1) * 0x10001U << shift(pair);
  }
};

KV_DEVICE RowPairs load_row_pairs(const std::byte* address) {
  const auto low = load<Quad>(address);
  const auto high = load<Quad>(address + sizeof(Quad));
  return {
      {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]}};
}

// Part of a plane, from a row and a column that are multiples of 64. A lane whose rows or columns
// lie outside the plane reads the last ones instead, which costs less than a branch: those rows
// meet zeros, and the caller ignores those columns. A whole plane needs none of that.
template <bool Whole>
struct PlaneWindow {
  const std::byte* data;
  PlaneLayout layout;
  int first_row;
  int first_column;
  bool scaled_centres = true;  // If not, a product leaves the centres out.

  KV_DEVICE int lane_row(int block) const {
    const int row = first_row + block * kBlockSide + lane_index() % 4 * 16;
    return Whole ? row : min(row, layout.rows - 16);
  }
  KV_DEVICE int lane_column(int block) const {
    const int column = first_column + block * kBlockSide + first_result_column();
    return Whole ? column : min(column, layout.columns - 16 + (column & 15));
  }

  // This lane's eight of the 16-bit numbers at `numbers`, of which there is one for each column.
  KV_DEVICE Quad load_columns(const std::byte* numbers, int block) const {
    const std::byte* first = numbers + lane_column(block) * size_t{2};
    const auto low = load<Pack<uint32_t, 2>>(first);
    const auto high = load<Pack<uint32_t, 2>>(first + 2 * result_offset(4));
    return {{low.at[0], low.at[1], high.at[0], high.at[1]}};
  }
};

// This lane's 16 rows of its 8 columns, four columns to a Quad.
template <int Bits, class Plane>
KV_DEVICE void load_words(const Plane& plane, int row_block, int column_block,
                          Quad (&words)[Codes<Bits>::kWords][2]) {
  if constexpr (Bits == 3) {
    const int row = plane.lane_row(row_block);
    const int column = plane.lane_column(column_block);
    const auto shared =
        load<Quad>(plane.data + plane.layout.shared_word_index(row, column) * size_t{4});
    KV_UNROLL
    for (int half = 0; half < 2; ++half) {
      words[0][half] =
          load<Quad>(plane.data + plane.layout.own_word_index(row, column) * size_t{4} + half * 32);
      KV_UNROLL
      for (int i = 0; i < 4; ++i) {
        words[1][half].at[i] =
            widen_three_bits(words[0][half].at[i], shared.at[i], half * 8).second;
      }
    }
  } else {
    const unsigned stride = plane.layout.columns * 4;
    const std::byte* first =
        plane.data + (plane.lane_row(row_block) >> 4) * Codes<Bits>::kWords * size_t{stride} +
        plane.lane_column(column_block) * size_t{4};
    KV_UNROLL
    for (int word = 0; word < Codes<Bits>::kWords; ++word) {
      words[word][0] = load<Quad>(first + word * stride);
      words[word][1] = load<Quad>(first + word * stride + 32);
    }
  }
}

// Adds one block times each of `terms`.
template <int Bits, class Plane, int Terms>
KV_DEVICE void multiply_block(const Plane& plane, int row_block, int column_block,
                              const RowPairs (&terms)[Terms], ColumnResults& results) {
  auto& sums = reinterpret_cast<float(&)[4][4]>(results);  // A matrix instruction has two columns.
  using Code = Codes<Bits>;
  Quad words[Code::kWords][2];
  load_words<Bits>(plane, row_block, column_block, words);
  KV_UNROLL
  for (int pair = 0; pair < 8; pair += 2) {
    KV_UNROLL
    for (int columns = 0; columns < 4; ++columns) {
      uint32_t codes[4];
      KV_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Quad& quad = words[(pair + i / 2) / Code::kPairsPerWord][columns / 2];
        codes[i] = Code::pair_of(quad.at[columns % 2 * 2 + i % 2], pair + i / 2);
      }
      KV_UNROLL
      for (const RowPairs& term : terms) {
        if (Bits == kExactBits) {
          mma_bf16(codes, term.at[pair], term.at[pair + 1], sums[columns]);
        } else {
          mma_fp16(codes, term.at[pair], term.at[pair + 1], sums[columns]);
        }
      }
    }
  }
}

// Both products get a VectorBlock from vector(row_block), and call take(column_block, results).

template <bool Remainders, int RowBlocks, int ColumnBlocks, class Plane, class Vector, class Take>
KV_DEVICE void exact_product(const Plane& plane, const Vector& vector, const Take& take) {
  KV_UNROLL_BY(1)
  for (int block = 0; block < ColumnBlocks; ++block) {
    ColumnResults sums = {};
    KV_UNROLL_BY(1)
    for (int rows = 0; rows < RowBlocks; ++rows) {
      const VectorBlock given = vector(rows);
      RowPairs terms[Remainders ? 2 : 1];
      KV_UNROLL
      for (int pair = 0; pair < 8; ++pair) {
        terms[0].at[pair] = given.pairs[pair].rounded;
        if constexpr (Remainders) terms[1].at[pair] = given.pairs[pair].remainder;
      }
      multiply_block<kExactBits>(plane, rows, block, terms, sums);
    }
    take(block, sums);
  }
}

// Folds a tiled plane's steps into one row block of the vectors. Also adds vector g times the rows'
// centres to sums[0], times their steps to sums[1], and its remainder times the centres to sums[2].
// For that the vectors are the larger operand, and the other's columns are centres and steps in
// turn.
template <int Bits, class Plane>
KV_DEVICE RowPairs fold(const Plane& plane, int row_block, const VectorBlock& vector,
                        float (&sums)[4]) {
  const std::byte* steps_at =
      plane.data + plane.layout.steps_offset() + plane.lane_row(row_block) * size_t{2};
  const int to_centres = plane.layout.centres_offset() - plane.layout.steps_offset();
  const RowPairs steps = load_row_pairs(steps_at);
  const RowPairs column = load_row_pairs(steps_at + ((lane_index() & 4) == 0 ? to_centres : 0));
  RowPairs folded;
  KV_UNROLL
  for (int pair = 0; pair < 8; ++pair) {
    const float gain = kFoldGain / static_cast<float>(1 << Codes<Bits>::shift(pair));
    folded.at[pair] = multiply_fp16(multiply_fp16(steps.at[pair], pack_fp16(gain, gain)),
                                    vector.pairs[pair].rounded);
    if (pair % 2 == 1) {
      mma_fp16({vector.pairs[pair - 1].rounded, vector.pairs[pair - 1].remainder,
                vector.pairs[pair].rounded, vector.pairs[pair].remainder},
               column.at[pair - 1], column.at[pair], sums);
    }
  }
  return folded;
}

// From a number for vector g to those for the two vectors of this lane's results.
KV_DEVICE Pack<float, 2> for_results(float number) {
  return {{shuffle(number, lane_index() % 4 * 8), shuffle(number, lane_index() % 4 * 8 + 4)}};
}

// Its results are kTiledResultGain times the true ones.
template <int Bits, int RowBlocks, int ColumnBlocks, int Unrolled, class Plane, class Vector,
          class Take>
KV_DEVICE void tiled_product(Plane plane, const Vector& vector, const Take& take) {
  plane.layout.bits = Bits;  // As a constant.
  RowPairs folded[RowBlocks][1];
  float row_sums[4] = {};
  KV_UNROLL
  for (int rows = 0; rows < RowBlocks; ++rows) {
    folded[rows][0] = fold<Bits>(plane, rows, vector(rows), row_sums);
  }
  // What a column of zero codes would give.
  const float centres = plane.scaled_centres ? row_sums[0] + row_sums[2] : 0;
  const float base = (centres - row_sums[1] * plane.layout.middle_code()) * kTiledResultGain;
  const Pack<float, 2> bases = for_results(base);
  KV_UNROLL_BY(Unrolled)
  for (int block = 0; block < ColumnBlocks; ++block) {
    const Quad scales = plane.load_columns(plane.data + plane.layout.scales_offset(), block);
    ColumnResults sums;
    KV_UNROLL
    for (int i = 0; i < 16; ++i) sums[i / 2][i % 2] = bases.at[i % 2];
    KV_UNROLL
    for (int rows = 0; rows < RowBlocks; ++rows) {
      multiply_block<Bits>(plane, rows, block, folded[rows], sums);
    }
    KV_UNROLL
    for (int i = 0; i < 16; ++i) sums[i / 2][i % 2] *= bf16_of(scales.at[i / 4], i / 2 % 2);
    take(block, sums);
  }
}

// Turns one block's results into the vectors of a next product, whose rows are these columns.
template <bool Exact>
KV_DEVICE VectorBlock as_vector(const ColumnResults& results) {
  uint32_t rows[8];  // Row i + i / 4 * 4 of this lane's 16, and the fourth after it.
  KV_UNROLL
  for (int i = 0; i < 8; ++i) {
    rows[i] = transpose_pairs(Exact ? pack_bf16(results[i][0], results[i][1])
                                    : pack_fp16(results[i][0], results[i][1]));
  }
  VectorBlock vector;
  KV_UNROLL
  for (int pair = 0; pair < 8; ++pair) {
    const int i = pair / 4 * 4 + pair % 2 * 2;
    vector.pairs[pair] = {__byte_perm(rows[i], rows[i + 1], pair % 4 < 2 ? 0x5410 : 0x7632), 0};
  }
  return vector;
}

}  // namespace kvkeep::cuda
