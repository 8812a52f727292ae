// Requests on their way through the layers, as one batch.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/result.h"
#include "compress/compact/requests.h"
#include "runtime/forward.h"

namespace kvkeep::compact {

// For each layer in turn: start(), attend() any number of times, and finish().
class Pass {
 public:
  // Each request follows `context` on its own.
  static Result<Pass> begin(Forward& forward, const KvCache& context, const Requests& requests);
  // The same in passes of about a prefill's chunk, which bounds the working memory. They share
  // output() and log_sum_exp().
  static Result<std::vector<Pass>> begin_in_parts(Forward& forward, const KvCache& context,
                                                  const Requests& requests);

  const Batch& batch() const { return batch_; }

  Status start(int layer) { return forward_->start_layer(batch_, layer); }
  // From now on, a head sees these in place of the context's segments.
  void show(int layer, int head, std::span<const Segment> segments);
  // Writes output() and log_sum_exp().
  void attend(int layer) { forward_->attend(batch_, layer, output(), log_sum_exp()); }
  // Goes on from output(), and forgets the layer's entries.
  void finish(int layer);

  // Device memory, as Attention has it.
  float* output() const { return results_->output.data(); }
  float* log_sum_exp() const { return results_->log_sum_exp.data(); }

 private:
  struct Results {
    Activations output;
    Activations log_sum_exp;
  };

  Pass(Forward& forward, std::shared_ptr<Results> results)
      : forward_(&forward), results_(std::move(results)) {}

  Status embed(const KvCache& context, std::span<const std::vector<int32_t>> requests);

  Forward* forward_;
  std::shared_ptr<Results> results_;
  std::vector<KvCache> caches_;
  Batch batch_;
};

}  // namespace kvkeep::compact
