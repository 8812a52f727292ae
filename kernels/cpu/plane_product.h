// Both halves of attention are one product: a few vectors times a plane of a tile.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/read_ahead.h"
#include "kernels/tile_layout.h"

namespace kvkeep::cpu::KV_TARGET {

// outputs[i] = bases[i] + vectors[i] * plane, for each i below `count`. Strides are in floats.
struct PlaneProduct {
  const std::byte* plane = nullptr;
  PlaneLayout layout{};
  KeyCentres centres = KeyCentres::kScaled;
  const std::byte* centre_weights = nullptr;  // With kPerSlot.
  // The part of the plane to use. Multiples of 16.
  int rows = 0;
  int columns = 0;
  ReadAhead* ahead = nullptr;

  int count = 0;
  const float* vectors = nullptr;  // [count][vector_stride]
  size_t vector_stride = 0;
  const float* bases = nullptr;  // [count][base_stride]. May be `outputs`, or have stride 0.
  size_t base_stride = 0;
  float* outputs = nullptr;  // [count][output_stride]
  size_t output_stride = 0;
  float* scratch = nullptr;  // Aligned to 64 bytes.
};

inline constexpr int kMaxStripHeight = 6;

// Enough for either plane. A multiple of 16.
constexpr int product_scratch_floats(int head_size) {
  return kMaxStripHeight * round_up(std::max(head_size, kTileSlots), 64) * 3 / 2;
}

void multiply_exact(const PlaneProduct& product);
// The same for vectors of bf16, with the same strides. Only where kNativeBf16.
void multiply_exact_bf16(const PlaneProduct& product);
// Rounds each vector: to 8 bits against codes of up to 4 bits, and to 16 against codes of 8.
void multiply_tiled(const PlaneProduct& product);

}  // namespace kvkeep::cpu::KV_TARGET
