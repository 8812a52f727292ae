// Attention of up to eight queries over a piece of a segment of any format, by one warp. The warp
// is a block of its own, so that its shared memory has constant addresses.
#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/plane_product.cuh"
#include "kernels/cuda/queries.cuh"

namespace kvkeep::cuda {
namespace {

// `Blocks` is the head size in blocks of 64 channels, throughout.
constexpr int head_blocks(int head_size) { return padded_head_size(head_size) / kBlockSide; }
KV_HOST_DEVICE constexpr int resident_blocks(int blocks) { return blocks == 4 ? 8 : 12; }

// What one warp is to do. It stays in shared memory, to leave the registers to the tiles.
struct Piece : PieceBounds {
  SegmentJob job;
  int visible[kWarpQueries];  // How many entries each query sees.
};

KV_DEVICE void locate_piece(const Item<SegmentJob>& item, int group, Piece& piece) {
  const auto job = load<SegmentJob>(item.job);
  const PieceBounds bounds = piece_bounds(job, item.index, kWarpQueries, group);
  if (lane_index() < kWarpQueries) {
    piece.visible[lane_index()] = visible_entries(job, bounds.first_query + lane_index(), group);
  }
  if (lane_index() == 0) {
    static_cast<PieceBounds&>(piece) = bounds;
    piece.job = job;
  }
  __syncwarp();
}

// The running softmax of a lane's two queries. Queries past the head's last compute with whatever
// shared memory held; nothing mixes queries, and their results are dropped.
template <int Blocks>
struct Softmax {
  // Each lane's ColumnResults, a quarter at a time.
  using Values = Pack<float, 4>[Blocks * 4][kLanes];

  Values& values;  // In shared memory.
  float top[2] = {-FLT_MAX, -FLT_MAX};
  float sum[2] = {};    // Over this lane's entries alone.
  float decay[2] = {};  // Of what came before the last weigh().

  KV_DEVICE explicit Softmax(Values& shared) : values(shared) {
    KV_UNROLL
    for (auto& quarter : values) quarter[lane_index()] = {};
  }

  KV_DEVICE float value(int index, int q) const {
    return values[index / 2][lane_index()].at[index % 2 * 2 + q];
  }

  KV_DEVICE void add_values(int block, const ColumnResults& added) {
    KV_UNROLL
    for (int quarter = 0; quarter < 4; ++quarter) {
      Pack<float, 4> four = values[block * 4 + quarter][lane_index()];
      KV_UNROLL
      for (int i = 0; i < 4; ++i) {
        four.at[i] = fmaf(four.at[i], decay[i % 2], added[quarter * 2 + i / 2][i % 2]);
      }
      values[block * 4 + quarter][lane_index()] = four;
    }
  }

  // Turns products with the keys into weights.
  template <int EntryBlocks>
  KV_DEVICE void weigh(ColumnResults (&products)[EntryBlocks], Pack<float, 2> logit_gains) {
    KV_UNROLL
    for (int q = 0; q < 2; ++q) {
      float highest = products[0][0][q];
      KV_UNROLL
      for (int i = 1; i < EntryBlocks * 8; ++i) highest = fmaxf(highest, products[i / 8][i % 8][q]);
      highest = fmaxf(top[q], warp_max(highest, 4) * logit_gains.at[q]);
      decay[q] = fast_exp2(top[q] - highest);
      top[q] = highest;
      sum[q] *= decay[q];
      KV_UNROLL
      for (int i = 0; i < EntryBlocks * 8; ++i) {
        float& product = products[i / 8][i % 8][q];
        product = fast_exp2(product * logit_gains.at[q] - highest);
        sum[q] += product;
      }
    }
  }
};

// The width is chosen at run time, so that one launch serves heads and segments of any mix.
template <bool General, bool Exact, bool Keys, int RowBlocks, int ColumnBlocks, class Plane,
          class Vector, class Take>
KV_DEVICE void multiply(const Plane& plane, const Vector& vector, const Take& take) {
  if constexpr (Exact) {
    exact_product<Keys, RowBlocks, ColumnBlocks>(plane, vector, take);
  } else if (plane.layout.bits == 2) {
    tiled_product<2, RowBlocks, ColumnBlocks, Keys ? ColumnBlocks : 2>(plane, vector, take);
  } else if (General && plane.layout.bits == 3) {
    tiled_product<3, RowBlocks, ColumnBlocks, Keys ? ColumnBlocks : 1>(plane, vector, take);
  } else if (plane.layout.bits == 4) {
    tiled_product<4, RowBlocks, ColumnBlocks, Keys ? ColumnBlocks : 1>(plane, vector, take);
  } else {
    tiled_product<8, RowBlocks, ColumnBlocks, Keys ? ColumnBlocks : 1>(plane, vector, take);
  }
}

template <class Plane, int EntryBlocks>
KV_DEVICE void add_biases(const Plane& keys, const std::byte* biases, Pack<float, 2> logit_gains,
                          ColumnResults (&products)[EntryBlocks]) {
  KV_UNROLL
  for (int block = 0; block < EntryBlocks; ++block) {
    const Quad pairs = keys.load_columns(biases, block);
    KV_UNROLL
    for (int i = 0; i < 16; ++i) {
      products[block][i / 2][i % 2] +=
          fp16_of(pairs.at[i / 4], i / 2 % 2) * __fdividef(kLog2E, logit_gains.at[i % 2]);
    }
  }
}

// For key centres that no scale multiplies. `sums` are their products with the lane's queries.
template <class Plane, int EntryBlocks>
KV_DEVICE void add_centres(const Plane& keys, TileLayout layout, Pack<float, 2> sums,
                           ColumnResults (&products)[EntryBlocks]) {
  constexpr uint32_t kBf16Ones = 0x3F803F80;
  KV_UNROLL
  for (int block = 0; block < EntryBlocks; ++block) {
    Quad weights{{kBf16Ones, kBf16Ones, kBf16Ones, kBf16Ones}};
    if (layout.format.key_centres == KeyCentres::kPerSlot) {
      weights = keys.load_columns(keys.data + layout.centre_weights_offset(), block);
    }
    KV_UNROLL
    for (int i = 0; i < 16; ++i) {
      products[block][i / 2][i % 2] +=
          bf16_of(weights.at[i / 4], i / 2 % 2) * (sums.at[i % 2] * kTiledResultGain);
    }
  }
}

KV_DEVICE void hide_unseen(const Piece& piece, int entry, ColumnResults& products) {
  KV_UNROLL
  for (int q = 0; q < 2; ++q) {
    const int seen = piece.visible[lane_index() % 4 * 2 + q] - entry - first_result_column();
    KV_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (result_offset(i) >= seen) products[i][q] = -INFINITY;
    }
  }
}

// Attends to the 64 entries from `entry` on. Or, if `Whole`, to the 128 of a full tile whose head
// size is that of the kernel: with its layout a constant, that takes fewer instructions.
template <bool Exact, bool Whole, int Blocks, bool General>
KV_DEVICE void attend_step(const Piece& piece, const Queries<Blocks, General>& queries, int entry,
                           const std::byte* tile, TileLayout layout, Softmax<Blocks>& softmax) {
  constexpr int kEntryBlocks = Whole ? kTileSlots / kBlockSide : 1;
  const int slot = Whole ? 0 : entry % kTileSlots;
  if (!General || Exact) layout.format.key_centres = KeyCentres::kScaled;  // As a constant.
  const bool scaled = layout.format.key_centres == KeyCentres::kScaled;
  const PlaneWindow<Whole> keys{tile, layout.keys(), 0, slot, scaled};
  ColumnResults products[kEntryBlocks];
  multiply<General, Exact, true, Blocks, kEntryBlocks>(
      keys, queries, [&](int block, const ColumnResults& results) {
        KV_UNROLL
        for (int i = 0; i < 16; ++i) products[block][i / 2][i % 2] = results[i / 2][i % 2];
      });

  if constexpr (General && !Exact) {
    __syncwarp();  // Or the queries would stay in registers from the product on.
    if (!scaled) add_centres(keys, layout, queries.times_centres(keys), products);
  }
  const auto logit_gains = queries.lane_logit_gains();
  if (layout.format.biased) add_biases(keys, tile + layout.biases_offset(), logit_gains, products);
  if (!Whole && entry + kBlockSide > piece.visible[0]) hide_unseen(piece, entry, products[0]);
  softmax.weigh(products, logit_gains);

  VectorBlock weights[kEntryBlocks];
  KV_UNROLL
  for (int i = 0; i < kEntryBlocks; ++i) weights[i] = as_vector<Exact>(products[i]);
  const PlaneWindow<Whole> values{tile + layout.values_offset(), layout.values(), slot, 0};
  multiply<General, Exact, false, kEntryBlocks, Blocks>(
      values, [&](int block) { return weights[block]; },
      [&](int block, const ColumnResults& results) { softmax.add_values(block, results); });
}

// Returns the entry at which the full tiles end.
template <int Blocks, bool General>
KV_DEVICE int attend_whole_tiles(const Piece& piece, const Queries<Blocks, General>& queries,
                                 Softmax<Blocks>& softmax) {
  int entry = piece.begin;
  for (const std::byte* tile = piece.job.segment.tile_data(entry / kTileSlots);
       entry + kTileSlots <= piece.end; entry += kTileSlots) {
    __syncwarp();  // Or the compiler would hold all that is in shared memory in registers.
    TileLayout layout{piece.job.segment.format, kTileSlots};
    layout.format.head_size = Blocks * kBlockSide;
    if (!General) layout.format.key_centres = KeyCentres::kScaled;
    attend_step<false, true>(piece, queries, entry, tile, layout, softmax);
    tile += layout.bytes();
  }
  return entry;
}

template <bool Exact, int Blocks, bool General>
KV_DEVICE void attend_rest(const Piece& piece, const Queries<Blocks, General>& queries, int entry,
                           Softmax<Blocks>& softmax) {
  for (; entry < piece.end; entry += kBlockSide) {
    __syncwarp();  // As above.
    const SegmentView& segment = piece.job.segment;
    TileLayout layout = segment.tile_layout(entry / kTileSlots);
    if (Exact) layout.format.key_bits = layout.format.value_bits = kExactBits;  // As constants.
    attend_step<Exact, false>(piece, queries, entry, segment.tile_data(entry / kTileSlots), layout,
                              softmax);
  }
}

template <int Blocks>
KV_DEVICE void write_partials(const AttendArgument& argument, const Piece& piece,
                              const Softmax<Blocks>& softmax) {
  const HeadQueries& head = piece.job.head;
  const int head_size = argument.shape.head_size;
  const float gain = piece.job.segment.format.exact() ? 1 : 1 / kTiledResultGain;
  KV_UNROLL
  for (int q = 0; q < 2; ++q) {
    const float sum = warp_sum(softmax.sum[q], 4);
    const int query = piece.first_query + lane_index() % 4 * 2 + q;
    if (query >= head.queries) continue;
    const size_t partial = head.first_partial + query * head.partials + piece.partial;
    if (lane_index() < 4) argument.partials.weights[partial] = {softmax.top[q], sum};
    KV_UNROLL
    for (int i = 0; i < Blocks * 8; i += 4) {
      const int channel = i / 8 * kBlockSide + first_result_column() + result_offset(i % 8);
      if (channel >= head_size) continue;
      Pack<float, 4> four;
      KV_UNROLL
      for (int j = 0; j < 4; ++j) four.at[j] = softmax.value(i + j, q) * gain;
      *reinterpret_cast<Pack<float, 4>*>(argument.partials.values + partial * head_size + channel) =
          four;
    }
  }
}

template <int Blocks, bool General>
__global__ void __launch_bounds__(kLanes, resident_blocks(Blocks))
    attend_kernel(const AttendArgument __grid_constant__ argument) {
  __shared__ Queries<Blocks, General> queries;
  __shared__ Piece piece;
  __shared__ typename Softmax<Blocks>::Values values;
  const Item<SegmentJob> item = find_item(argument.jobs, block_index());
  if (item.job == nullptr) return;
  locate_piece(item, argument.shape.group(), piece);
  const SegmentView& segment = piece.job.segment;

  // With more to read than that, prefetching evicts what has not been used yet.
  if (argument.fits_in_l2 != 0 && piece.first_query == 0) {
    for (int tile = piece.begin / kTileSlots; tile * kTileSlots < piece.end; ++tile) {
      prefetch_to_l2(segment.tile_data(tile), segment.tile_layout(tile).bytes());
    }
  }
  await_earlier_kernels();

  queries.prepare(argument, piece.job, piece.first_query);
  Softmax<Blocks> softmax(values);
  if (segment.format.exact()) {
    attend_rest<true>(piece, queries, piece.begin, softmax);
  } else {
    const bool whole = argument.shape.head_size == Blocks * kBlockSide;
    const int entry = whole ? attend_whole_tiles(piece, queries, softmax) : piece.begin;
    attend_rest<false>(piece, queries, entry, softmax);
  }
  write_partials(argument, piece, softmax);
}

template <bool General>
auto attend_kernel_for(int blocks) {
  return blocks == 1   ? attend_kernel<1, General>
         : blocks == 2 ? attend_kernel<2, General>
                       : attend_kernel<4, General>;
}

}  // namespace

int resident_attend_warps(int head_size) { return resident_blocks(head_blocks(head_size)); }

Launch attend_launch(const AttendArgument& argument, bool plain, int items, int block_step) {
  const int blocks = head_blocks(argument.shape.head_size);
  auto* kernel = plain ? attend_kernel_for<false>(blocks) : attend_kernel_for<true>(blocks);
  return make_launch(kernel, round_up(items, block_step), kLanes, argument);
}

}  // namespace kvkeep::cuda
