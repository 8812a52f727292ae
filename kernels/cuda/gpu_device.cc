// Turns a Device's operations into launches and matrix products.
#include <algorithm>
#include <utility>

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/compaction.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/layer.h"
#include "kernels/cuda/repack.h"

namespace kvkeep::cuda {
namespace {

Status check_head_size(int head_size) {
  if (head_size <= kMaxHeadSize) return {};
  return fail(ErrorCode::kUnsupported,
              "head size {} is over the GPU's limit of {}; use --device cpu", head_size,
              kMaxHeadSize);
}

// Device memory that only grows, and in big steps, since a new address ends a graph's replay.
class Scratch {
 public:
  template <class T>
  Result<T*> get(Gpu& gpu, size_t count) {
    if (count * sizeof(T) > bytes_) {
      buffer_.reset();
      bytes_ = 0;
      const size_t bytes = count * sizeof(T) * 3 / 2;
      KV_ASSIGN(buffer_, gpu.allocate(bytes));
      bytes_ = bytes;
    }
    return reinterpret_cast<T*>(buffer_.get());
  }

 private:
  Buffer buffer_;
  size_t bytes_ = 0;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(std::unique_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  std::string describe() const override { return gpu_->describe(); }

  // A caller gives up its pass if this fails, so an earlier failure must not wait for the next.
  Result<Buffer> allocate(size_t bytes) override {
    KV_TRY(take_failure());
    return gpu_->allocate(bytes);
  }

  Result<Buffer> allocate_for_transfers(size_t bytes) override {
    return gpu_->allocate_pinned(bytes);
  }

  Result<Buffer> adopt(Buffer host, size_t bytes) override {
    KV_ASSIGN(Buffer buffer, allocate(bytes));
    KV_TRY(upload({host.get(), bytes}, buffer.get()));
    return buffer;
  }

  // The parts become one matrix, and so one product.
  Result<Weights> place(std::span<const Matrix> parts) override {
    Matrix whole{nullptr, parts.front().type, 0, parts.front().inputs};
    for (const Matrix& part : parts) whole.outputs += part.outputs;
    KV_ASSIGN(Buffer buffer, allocate(whole.bytes()));
    whole.data = buffer.get();
    std::byte* next = buffer.get();
    for (const Matrix& part : parts) {
      KV_TRY(upload({part.data, part.bytes()}, next));
      next += part.bytes();
    }
    return Weights{{whole}, std::move(buffer)};
  }

  Status upload(std::span<const std::byte> from, void* to) override {
    note(gpu_->upload(from, to));
    return take_failure();
  }

  Status download(const void* from, std::span<std::byte> to) override {
    note(gpu_->download(from, to));
    return take_failure();
  }

  Status finish() override {
    note(gpu_->finish());
    return take_failure();
  }

  void copy(const void* from, void* to, size_t bytes) override {
    gpu_->enqueue(Copy{from, to, bytes});
  }

  void embed(const Weights& table, std::span<const int32_t> ids, float* output) override {
    if (!ids.empty()) note(queue_embed(table.parts.front(), ids, output));
  }
  void project(const Projection& projection) override {
    if (projection.tokens > 0) note(queue_project(projection));
  }
  void append(const Append& append) override {
    if (append.batch.tokens > 0) note(queue_append(append));
  }
  void attend(const Attention& attention) override {
    if (attention.batch.tokens > 0) note(queue_attend(attention));
  }

  Status repack(std::span<const Repack> jobs) override {
    JobList<Repack> tiles;
    int head_size = 0;
    for (const Repack& job : jobs) {
      tiles.add(job, job.target.used_tiles());
      head_size = std::max<int>(head_size, job.target.format.head_size);
    }
    if (tiles.items() == 0) return finish();
    KV_TRY(check_head_size(head_size));
    if (!not_finite_) {
      KV_ASSIGN(not_finite_, gpu_->allocate_pinned(sizeof(int)));
    }
    RepackArgument argument{.not_finite = reinterpret_cast<int*>(not_finite_.get())};
    int blocks = 2 * tiles.items();
    if (head_size > kLargestSharedHead) {
      blocks = std::min(blocks, gpu_->multiprocessors());
      argument.plane_floats = plane_floats(head_size);
      KV_ASSIGN(argument.planes, wide_.get<float>(*gpu_, argument.plane_floats * blocks));
    }
    KV_ASSIGN(argument.jobs, tiles.stage(*gpu_));
    gpu_->enqueue(repack_launch(argument, head_size, blocks));
    *argument.not_finite = 0;
    KV_TRY(finish());
    if (*argument.not_finite == 0) return {};
    return fail(ErrorCode::kInvalid, "a key or a value is not finite");
  }

  Status score(const Scoring& scoring) override {
    KV_TRY(check_head_size(scoring.weights.shape.head_size));
    note(cuda::score(*gpu_, scoring));
    return take_failure();
  }

  Status correlate(const NormalEquations& equations) override {
    KV_TRY(check_head_size(equations.weights.shape.head_size));
    note(cuda::correlate(*gpu_, equations));
    return take_failure();
  }

 private:
  void note(Status status) {
    if (failure_.ok()) failure_ = std::move(status);
  }
  Status take_failure() { return std::exchange(failure_, {}); }

  Status queue_embed(const Matrix& table, std::span<const int32_t> ids, float* output) {
    KV_ASSIGN(const std::byte* staged, gpu_->stage(std::as_bytes(ids)));
    gpu_->enqueue(embed_launch(
        {table.data, reinterpret_cast<const int32_t*>(staged), output, table.type, table.inputs},
        static_cast<int>(ids.size())));
    return {};
  }

  Status queue_project(const Projection& projection) {
    const auto& [weights, type, outputs, inputs] = projection.weights->parts.front();
    const RmsNorm& norm = projection.norm;
    const size_t tokens = projection.tokens;
    if (tokens == 1) {
      gpu_->enqueue(vector_product_launch(
          {weights, projection.input, norm.weight, projection.bias, projection.output, norm.epsilon,
           outputs, inputs, projection.finish},
          type));
      return {};
    }
    KV_ASSIGN(std::byte * input,
              narrow_.get<std::byte>(*gpu_, tokens * inputs * element_bytes(type)));
    const bool gated = projection.finish == Projection::Finish::kSwiGlu;
    float* product = projection.output;
    if (gated) {
      KV_ASSIGN(product, wide_.get<float>(*gpu_, tokens * outputs));
    }
    gpu_->enqueue(narrow_launch({projection.input, norm.weight, input, norm.epsilon, type, inputs},
                                projection.tokens));
    gpu_->enqueue(Product{weights, input, type, projection.tokens, outputs, inputs,
                          projection.finish == Projection::Finish::kAdd, product});
    if (gated || projection.bias != nullptr) {
      gpu_->enqueue(finish_launch(
          {product, projection.bias, projection.output, gated ? outputs / 2 : outputs},
          projection.tokens));
    }
    return {};
  }

  Status queue_append(const Append& append) {
    const AttentionBatch& batch = append.batch;
    KV_TRY(check_head_size(batch.shape.head_size));
    appends_.clear();
    for (const HeadBatch& head : batch.heads) {
      const SegmentView& own = head.segments.back();
      appends_.add(
          {own, head.kv_head, head.first_token, own.entries - head.tokens, head.first_position},
          head.tokens * (batch.shape.group() + 2));
    }
    KV_ASSIGN(const auto jobs, appends_.stage(*gpu_));
    gpu_->enqueue(append_launch(
        {jobs, batch.qkv, batch.frequencies, append.query_norm.weight, append.key_norm.weight,
         append.query_norm.epsilon, append.key_norm.epsilon, append.rope_gain, batch.shape},
        appends_.items()));
    return {};
  }

  Status queue_attend(const Attention& attention) {
    const AttentionBatch& batch = attention.batch;
    const size_t head_size = batch.shape.head_size;
    KV_TRY(check_head_size(batch.shape.head_size));
    plan_.make(attention, gpu_->multiprocessors());
    Partials partials;
    KV_ASSIGN(partials.values, wide_.get<float>(*gpu_, plan_.partials * head_size));
    KV_ASSIGN(partials.weights, narrow_.get<PartialWeight>(*gpu_, plan_.partials));
    KV_ASSIGN(float* stored_queries,
              in_bases_.get<float>(*gpu_, plan_.transform.items() * head_size));
    AttendArgument argument{
        {},       batch.qkv,        batch.frequencies, stored_queries,
        partials, attention.output, batch.shape,       plan_.fits_in_l2 ? 1 : 0};
    if (const int items = plan_.transform.items(); items > 0) {
      KV_ASSIGN(argument.jobs, plan_.transform.stage(*gpu_));
      gpu_->enqueue(transform_launch(argument, items));
    }
    if (const int items = plan_.attend.items(); items > 0) {
      KV_ASSIGN(argument.jobs, plan_.attend.stage(*gpu_));
      gpu_->enqueue(attend_launch(argument, plan_.plain, items, gpu_->multiprocessors()));
    }
    if (const int items = plan_.prefill.items(); items > 0) {
      KV_ASSIGN(argument.jobs, plan_.prefill.stage(*gpu_));
      gpu_->enqueue(prefill_launch(argument, items));
    }
    if (const int queries = plan_.merge.items(); queries > 0) {
      KV_ASSIGN(const auto jobs, plan_.merge.stage(*gpu_));
      KV_ASSIGN(const std::byte* parts, gpu_->stage(std::as_bytes(std::span(plan_.parts))));
      gpu_->enqueue(merge_launch({jobs, reinterpret_cast<const MergePart*>(parts), partials,
                                  attention.output, attention.log_sum_exp, batch.shape},
                                 queries, plan_.most_partials, plan_.transform.items() > 0));
    }
    return {};
  }

  std::unique_ptr<Gpu> gpu_;
  Status failure_;
  Buffer not_finite_;  // On the host, where the quantizer writes it.
  // An operation needs at most one large and one smaller temporary, and the next reuses them.
  Scratch wide_;
  Scratch narrow_;
  Scratch in_bases_;  // Apart, so that its addresses don't move as the partials grow.
  JobList<AppendJob> appends_;
  AttentionPlan plan_;
};

}  // namespace

std::unique_ptr<Device> make_device(std::unique_ptr<Gpu> gpu) {
  return std::make_unique<GpuDevice>(std::move(gpu));
}

}  // namespace kvkeep::cuda
