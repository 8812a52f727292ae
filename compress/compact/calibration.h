// The samples of one block, a layer at a time.
#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "compress/compact/notes.h"

namespace kvkeep::compact {

// About what calibrating and fitting a block of `entries` entries hold at once.
struct Footprint {
  // A layer's refit waits until this many are ranked, with itself, and so many samples are held.
  int layers = 1;
  size_t bytes = 0;
};

Footprint footprint(const ModelConfig& config, int entries, int body_entries);

class Calibration {
 public:
  // Of the settings, it reads `queries`, `published` and `on_policy`. It holds the requests' hidden
  // states and the samples of the latest `held_layers` layers, or of all if the study keeps them.
  Calibration(Study& study, const Body& body, Block block, const Settings& settings,
              int held_layers);

  // For each layer in turn.
  Status observe(int layer);
  Sample& sample(int layer) const { return samples_[layer % samples_.size()]; }
  // Only on-policy, after each observe(): the later layers' queries will have met `compacted` in
  // the block's place.
  void go_on(int layer, std::span<const Segment> compacted);

 private:
  Status begin();

  Study& study_;
  const Body& body_;
  Study::Notes::SampleKey key_;
  bool on_policy_;
  Observer observer_;
  std::vector<Pass> passes_;  // None, if the samples are from the notes.
  int sample_tokens_ = 0;
  bool keeps_ = false;
  Study::Notes::Samples own_;
  std::span<Sample> samples_;
};

}  // namespace kvkeep::compact
