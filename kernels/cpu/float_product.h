// The product of two small fp32 matrices, on the caller's thread.
#pragma once

namespace kvkeep::cpu::KV_TARGET {

// output = left * right. The three sizes are multiples of 16.
struct FloatProduct {
  const float* left = nullptr;   // [rows][depth], or [depth][rows] if `transposed`
  const float* right = nullptr;  // [depth][columns]
  float* output = nullptr;       // [rows][columns]. It overlaps neither.
  int rows = 0;
  int depth = 0;
  int columns = 0;
  bool transposed = false;
};

void multiply_floats(const FloatProduct& product);

}  // namespace kvkeep::cpu::KV_TARGET
