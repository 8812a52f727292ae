// Choosing and refitting the entries of one block of one layer. The device forms scores and normal
// equations, and the host solves them, a head to a thread.
#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "base/thread_pool.h"
#include "compress/compact/host_segment.h"
#include "compress/compact/least_squares.h"
#include "compress/compact/sample.h"
#include "compress/compact/settings.h"

namespace kvkeep::compact {

// Holds working memory from layer to layer. Lists have an element for each KV head, and a head
// whose list is empty costs next to nothing.
class LayerFit {
 public:
  LayerFit(const Model& model, int threads)
      : model_(model), shape_(model.config.heads), pool_(threads) {}

  // The calls that follow are about these, which stay as they are until the next load().
  Status load(const Settings& settings, const Sample& sample, std::vector<SegmentView> block);

  // Each head's [block entries], end to end.
  Result<std::vector<float>> score();

  // Orders each head's pool of entries by elimination.
  Result<std::vector<Ranking>> rank(std::span<const std::vector<int>> pools);

  // The kept entries, with the biases and values that make them stand for the block. They may
  // come in `codings`, which has one for each head, or none.
  Result<std::vector<Segment>> refit(std::span<const std::vector<int>> kept,
                                     std::span<const Coding> codings);

 private:
  // What the outputs that the block matters to vary around, and by how much.
  struct Spread {
    std::vector<double> centre;
    double radius = 0;
  };

  // The softmax whose outputs are to be matched.
  const Attended& whole() const { return settings_->published ? sample_->block : sample_->all; }
  template <class Visit>
  void for_rows(int head, const Visit& visit) const;
  template <class Work>
  void for_heads(std::span<const HostSegment> heads, const Work& work);

  Spread spread(int head) const;
  void add_ridge(LeastSquares& system, double strength, const std::vector<double>& prior) const;
  Result<std::vector<HostSegment>> gather(std::span<const std::vector<int>> entries) const;
  Status correlate(std::span<const HostSegment> heads, std::span<const float> shifts, int width);
  LeastSquares system(std::span<const HostSegment> heads, int head, int width, int targets) const;
  Status fit_biases(std::vector<HostSegment>& heads);
  Result<std::vector<LeastSquares>> fit_values(std::vector<HostSegment>& heads);

  const Model& model_;
  HeadShape shape_;
  ThreadPool pool_;
  const Settings* settings_ = nullptr;
  const Sample* sample_ = nullptr;
  std::vector<SegmentView> block_;
  std::vector<float> shares_;  // [rows]: the block's share of the whole softmax,
  std::vector<float> masses_;  // that times the row's weight,
  std::vector<float> levels_;  // and the shift at which the block's weights add up to that

  std::vector<float> floats_;  // The queries, or the targets, on their way to the device.
  std::vector<double> products_;
  Activations qkv_;
  Activations shifts_;
  Activations targets_;
};

}  // namespace kvkeep::compact
