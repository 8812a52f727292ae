#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "base/machine.h"
#include "service/limits.h"

namespace kvkeep {

// Blocks that are copied twice go in windows of this size, so that the second copy reads the cache.
inline constexpr size_t kWindowBytes = size_t{8} << 20;

// One core can't fill the memory bus. A thread takes about as long to start as 1 MiB to copy.
inline int copying_threads(size_t bytes) {
  constexpr size_t kBytesForAThread = size_t{4} << 20;
  static const size_t most = std::min(usable_cores(), 4);
  return static_cast<int>(std::clamp<size_t>(bytes / kBytesForAThread, 1, most));
}

struct BatchRange {
  size_t first = 0;
  size_t count = 0;
  size_t weight = 0;

  size_t end() const { return first + count; }

  template <class T>
  std::span<T> of(std::span<T> items) const {
    return items.subspan(first, count);
  }
};

// Cuts `items` into runs of at most kMaxBatchKeys that weigh at most `most_weight`, or are one
// item.
template <class T, class Weigh>
std::vector<BatchRange> split_batches(std::span<T> items, size_t most_weight, const Weigh& weigh) {
  std::vector<BatchRange> batches;
  for (size_t i = 0; i < items.size(); ++i) {
    const size_t weight = weigh(items[i]);
    if (batches.empty() || batches.back().count == kMaxBatchKeys ||
        batches.back().weight + weight > most_weight) {
      batches.push_back({.first = i});
    }
    ++batches.back().count;
    batches.back().weight += weight;
  }
  return batches;
}

template <class T>
std::vector<BatchRange> split_batches(std::span<T> items) {
  return split_batches(items, 0, [](const T&) { return 0; });
}

}  // namespace kvkeep
