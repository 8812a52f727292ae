// What the kernels compute, in plain double precision. All pointers here are to host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kernels/tile_layout.h"

namespace kvkeep::reference {

using Vector = std::vector<double>;
using Rows = std::vector<Vector>;

// A head's entries, in the model's own channels.
struct Entries {
  Rows keys;      // [entry][channel]
  Rows values;    // [entry][channel]
  Vector biases;  // [entry], or empty
};

// A basis, and the matrices that take row vectors into its channels and out of them.
struct Basis {
  // Rounds both matrices to bf16.
  Basis(const Rows& query_matrix, const Rows& output_matrix);

  std::vector<std::byte> bytes;
  Rows query;
  Rows key_encoder;
  Rows key_decoder;
  Rows value_encoder;
  Rows value_decoder;
};

// A segment that owns its bytes.
struct Segment {
  std::vector<std::byte> bytes;
  SegmentFormat format;
  int entries = 0;
  int slots = 0;
  int position_offset = 0;
  std::shared_ptr<const Basis> basis;  // Or null.

  // The segment, given where copies of its bytes and of its basis's are.
  SegmentView at(std::byte* data, const std::byte* basis_data = nullptr) const {
    return {data, format, entries, slots, position_offset, basis_data};
  }
};

// Multiplies by the tiles' Hadamard matrix, which is its own inverse.
Vector rotate_channels(const Vector& vector);

// RoPE, with the angles rounded to fp32 as the operations state.
Vector rope(const Vector& vector, std::span<const float> frequencies, int position);

// Rounds to bf16, or quantizes between each row's extremes after scaling each column by its root
// mean square. Key centres that no scale multiplies are the tile's mean. Unused slots repeat the
// entries, so a kernel that attends to them is caught.
Segment encode(const Entries& entries, SegmentFormat format, int slots,
               std::shared_ptr<const Basis> basis = nullptr);

// The first `count` slots, dequantized, and in the model's channels.
Entries decode(const Segment& segment, int count);
inline Entries decode(const Segment& segment) { return decode(segment, segment.entries); }

// The largest |element / scale| that a code of a tiled segment can stand for.
double largest_balanced(const Segment& segment);

// Attention of one query, over entries given a segment at a time.
class Attention {
 public:
  // Adds the first `count` of `entries`, which must outlive this, as seen by `query`.
  void add(const Vector& query, const Entries& entries, int count);

  double log_sum_exp() const;
  Vector weights() const;
  Vector output() const;

 private:
  Vector logits_;
  std::vector<const Vector*> values_;
};

// RoPE's frequencies for a base of 10,000.
std::vector<float> rope_frequencies(int head_size);

Vector multiply(const Vector& vector, const Rows& matrix);
// Row after row.
std::vector<float> flatten(const Rows& rows);
Vector mean(const Rows& rows);
double dot(const Vector& a, const Vector& b);
double norm(const Vector& vector);
double distance(const Vector& a, const Vector& b);

}  // namespace kvkeep::reference
