// The products with a basis's matrices, before and after attention. A warp multiplies up to eight
// queries by 64 columns of a matrix, as it would by an exact plane of keys.
#include "kernels/cuda/piece.cuh"
#include "kernels/cuda/plane_product.cuh"
#include "kernels/cuda/queries.cuh"

namespace kvkeep::cuda {
namespace {

struct Strip {
  int head_size;
  int first_query;
  int first_column;

  KV_DEVICE Strip(int item, int size)
      : head_size(size),
        first_query(item / ceil_div(size, kBlockSide) * kWarpQueries),
        first_column(item % ceil_div(size, kBlockSide) * kBlockSide) {}

  // Whose result `q` of this lane's two is.
  KV_DEVICE int lane_query(int q) const { return first_query + lane_index() % 4 * 2 + q; }
  KV_DEVICE int lane_column(int index) const {
    return first_column + first_result_column() + result_offset(index);
  }

  // One warp asks for all of a matrix, which no earlier kernel writes.
  KV_DEVICE void prefetch(const std::byte* matrix) const {
    if (first_query + first_column == 0)
      prefetch_to_l2(matrix, BasisLayout{head_size}.matrix().bytes());
  }

  // Adds the product of vector(row_block) and the matrix, times each query's gain.
  template <class Vector>
  KV_DEVICE void add_product(const Vector& vector, const std::byte* matrix, Pack<float, 2> gains,
                             ColumnResults& sums) const {
    for (int block = 0; block * kBlockSide < head_size; ++block) {
      const PlaneWindow<false> window{matrix, BasisLayout{head_size}.matrix(), block * kBlockSide,
                                      first_column};
      exact_product<true, 1, 1>(
          window, [&](int /*rows*/) { return vector(block); },
          [&](int /*columns*/, const ColumnResults& added) {
            KV_UNROLL
            for (int i = 0; i < 16; ++i)
              sums[i / 2][i % 2] += added[i / 2][i % 2] * gains.at[i % 2];
          });
    }
  }

  KV_DEVICE void store(const ColumnResults& sums, int q, float* row) const {
    KV_UNROLL
    for (int i = 0; i < 8; i += 4) {
      if (lane_column(i) >= head_size) continue;
      *reinterpret_cast<Pack<float, 4>*>(row + lane_column(i)) = {
          {sums[i][q], sums[i + 1][q], sums[i + 2][q], sums[i + 3][q]}};
    }
  }
};

__global__ void __launch_bounds__(kLanes)
    transform_kernel(const AttendArgument __grid_constant__ argument) {
  __shared__ Queries<kMaxHeadSize / kBlockSide, false> queries;
  const Item<SegmentJob> item = find_item(argument.jobs, block_index());
  auto job = load<SegmentJob>(item.job);
  const Strip strip(item.index, argument.shape.head_size);
  strip.prefetch(job.segment.basis);
  await_earlier_kernels();

  job.segment.format.key_bits = kExactBits;  // As the matrix is.
  queries.prepare(argument, job, strip.first_query);
  ColumnResults sums = {};
  strip.add_product(queries, job.segment.basis, queries.lane_logit_gains(), sums);
  KV_UNROLL
  for (int q = 0; q < 2; ++q) {
    if (strip.lane_query(q) >= job.head.queries) continue;
    const size_t row = job.first_stored_query + strip.lane_query(q);
    strip.store(sums, q, argument.stored_queries + row * strip.head_size);
  }
}

// One query's results over the parts of its head.
struct QueryParts {
  const CombineArgument& argument;
  const CombineJob& job;

  KV_DEVICE size_t row(int part, int query) const {
    return job.first_row + part * job.head.queries + min(query, job.head.queries - 1);
  }
  KV_DEVICE const float* output(int part, int query) const {
    return argument.part_outputs + row(part, query) * argument.shape.head_size;
  }
  KV_DEVICE float log_sum_exp(int part, int query) const {
    return load<float>(argument.part_log_sum_exps + row(part, query));
  }

  // In natural logarithms.
  KV_DEVICE PartialWeight whole(int query) const {
    PartialWeight weight{-FLT_MAX, 0};
    for (int part = 0; part < job.parts; ++part)
      weight.top = fmaxf(weight.top, log_sum_exp(part, query));
    for (int part = 0; part < job.parts; ++part)
      weight.sum += expf(log_sum_exp(part, query) - weight.top);
    return weight;
  }
};

KV_DEVICE VectorBlock exact_vector(const float* channels, int head_size, int block) {
  const int first = block * kBlockSide + lane_index() % 4 * 16;
  VectorBlock vector = {};
  if (first >= head_size) return vector;
  KV_UNROLL
  for (int pair = 0; pair < 8; ++pair) {
    const auto two = load<Pack<float, 2>>(channels + first + 2 * pair);
    const uint32_t rounded = pack_bf16(two.at[0], two.at[1]);
    vector.pairs[pair] = {
        rounded, pack_bf16(two.at[0] - bf16_of(rounded, 0), two.at[1] - bf16_of(rounded, 1))};
  }
  return vector;
}

__global__ void __launch_bounds__(kLanes)
    combine_kernel(const CombineArgument __grid_constant__ argument) {
  const Item<CombineJob> item = find_item(argument.jobs, block_index());
  const auto job = load<CombineJob>(item.job);
  const Strip strip(item.index, argument.shape.head_size);
  const int to_matrix = BasisLayout{strip.head_size}.output_offset();
  strip.prefetch(load<const std::byte*>(argument.bases + job.first_part) + to_matrix);
  await_earlier_kernels();

  const QueryParts parts{argument, job};
  const PartialWeight wholes[2] = {parts.whole(strip.lane_query(0)),
                                   parts.whole(strip.lane_query(1))};
  ColumnResults sums = {};
  for (int part = 0; part < job.parts; ++part) {
    Pack<float, 2> shares;
    KV_UNROLL
    for (int q = 0; q < 2; ++q) {
      shares.at[q] =
          expf(parts.log_sum_exp(part, strip.lane_query(q)) - wholes[q].top) / wholes[q].sum;
    }
    if (const auto* basis = load<const std::byte*>(argument.bases + job.first_part + part)) {
      const float* stored = parts.output(part, strip.first_query + lane_index() / 4);
      strip.add_product([&](int block) { return exact_vector(stored, strip.head_size, block); },
                        basis + to_matrix, shares, sums);
      continue;
    }
    KV_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int channel = min(strip.lane_column(i / 2), strip.head_size - 1);
      sums[i / 2][i % 2] +=
          shares.at[i % 2] * load<float>(parts.output(part, strip.lane_query(i % 2)) + channel);
    }
  }
  KV_UNROLL
  for (int q = 0; q < 2; ++q) {
    if (strip.lane_query(q) >= job.head.queries) continue;
    const size_t row = output_row(job.head, strip.lane_query(q), argument.shape);
    strip.store(sums, q, argument.output + row * strip.head_size);
    if (argument.log_sum_exp != nullptr && strip.lane_column(0) == 0) {
      argument.log_sum_exp[row] = wholes[q].top + logf(wholes[q].sum);
    }
  }
}

}  // namespace

int basis_items(int queries, int head_size) {
  return ceil_div(queries, kWarpQueries) * ceil_div(head_size, kBlockSide);
}

Launch transform_launch(const AttendArgument& argument, int items) {
  return make_launch(transform_kernel, items, kLanes, argument);
}

Launch combine_launch(const CombineArgument& argument, int items) {
  return make_launch(combine_kernel, items, kLanes, argument);
}

}  // namespace kvkeep::cuda
