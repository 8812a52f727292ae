// An engine's blocks of 16-bit KV, kept as tiles. docs/block-api.md has the rules and the
// bytes.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/thread_pool.h"
#include "kernels/operations.h"
#include "kvstore/key.h"

namespace kvkeep {

// What an engine declares.
struct TileChoice {
  struct Axis {
    std::string name;  // "kv", "token" and "channel", and any of "layer", "page" and "head".
    uint32_t size = 0;
  };

  std::string policy;            // Such as "quant:k4v4".
  std::string dtype;             // "bfloat16" or "float16".
  std::vector<Axis> axes;        // Of a block, outermost first.
  bool transposed_keys = false;  // In the keys alone, the last two axes change places.
};

// Thread-safe, but for the pools. Memory is aligned to 32 bytes, and has the sizes given here.
class TiledBlocks {
 public:
  // kUnsupported, naming what is.
  static Result<TiledBlocks> make(const TileChoice& choice);

  size_t block_bytes() const { return block_bytes_; }
  size_t stored_bytes() const;
  // Of the choice and the format. Store a block under next_key(its key, {}, this).
  const Key& namespace_key() const { return namespace_key_; }

  // kInvalid if a number isn't finite.
  Status pack(const std::byte* block, std::byte* stored, ThreadPool& pool) const;
  void unpack(const std::byte* stored, std::byte* block, ThreadPool& pool) const;

 private:
  // Strides count elements.
  struct Dimension {
    int size = 1;
    size_t stride = 0;
  };
  struct Plane {
    size_t offset = 0;
    size_t token_stride = 0;
    size_t channel_stride = 0;
  };

  TiledBlocks() = default;

  Status read_axes(const TileChoice& choice);
  // A part is one head of one layer.
  int parts() const { return layer_.size * head_.size; }
  size_t offset_of(int part) const;
  SegmentView segment_of(const std::byte* stored, int part) const;
  void gather(const uint16_t* head, const SegmentView& exact) const;

  SegmentFormat format_;
  DataType type_ = DataType::kBf16;
  Dimension layer_, head_, page_, token_;
  Plane keys_, values_;
  size_t block_bytes_ = 0;
  Key namespace_key_{};
};

}  // namespace kvkeep
