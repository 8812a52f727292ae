// Moves one KV head's keys and values by gradient descent, so that attention over them gives the
// wanted outputs. All of it is host memory.
#pragma once

#include <span>

namespace kvkeep::cpu {

inline constexpr int kDescentBatch = 128;

// A query that shares its softmax with other entries, which stay as they are.
struct DescentRow {
  const float* query = nullptr;        // [head_size], scaled so that a weight is 2^(query * key)
  const float* rest_output = nullptr;  // [head_size]: the attention over the other entries,
  float rest_log_mass = 0;             // and log2 of their weights' sum
  const float* target = nullptr;       // [head_size]
  float weight = 1;                    // Of this row's squared error.
};

struct Descent {
  int head_size = 0;  // A multiple of 16.
  int entries = 0;
  std::span<float> keys;    // [entries][head_size]
  std::span<float> values;  // [entries][head_size]
  // [head_size][head_size]. Keys move in the coordinates in which a query is query * whitening.
  std::span<const float> whitening;

  // One step of Adam for each kDescentBatch rows. The rates fall evenly to zero.
  std::span<const DescentRow> rows;
  float key_rate = 0;
  float value_rate = 0;
};

// Gives the mean weighted squared error that the rows met, so rates of zero only measure. On the
// caller's thread, with the fastest target. Thread-safe.
float descend(const Descent& descent);

}  // namespace kvkeep::cpu
