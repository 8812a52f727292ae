// Makes a layer's compacted entries do without their biases. See docs/portable.md.
#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "compress/compact/sample.h"

namespace kvkeep::portable {

// `kept` stands for `block` in each head, and is exact and biased. The result has as many entries,
// whose keys and values are fitted freely to the sample's outputs. The sample isn't thinned.
Result<std::vector<Segment>> fit_keys(const Model& model, const compact::Sample& sample,
                                      std::span<const SegmentView> block,
                                      std::span<const Segment> kept, int threads);

}  // namespace kvkeep::portable
