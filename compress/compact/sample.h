// What a fit learns from: a layer's calibration queries, and what they get from one block.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/result.h"
#include "compress/compact/body.h"
#include "compress/compact/pass.h"

namespace kvkeep::compact {

// Attention of each of a sample's rows over some of the entries.
struct Attended {
  std::vector<float> outputs;      // [rows][head_size]
  std::vector<float> log_sum_exp;  // [rows]
};

enum class Rows {
  kAll,
  // Of each KV head, the queries that depend most on the block, since many entries matter to only
  // one, and a weighted draw of the others.
  kThinned,
};

// On the host. A row is a query, and rows lie as the query heads of `tokens` tokens do. Thinning
// moves them about within their KV head.
struct Sample {
  int tokens = 0;
  std::vector<float> queries;  // [rows][head_size]
  std::vector<float> weights;  // [rows]: what a row's errors are multiplied by, at least 1
  Attended block;
  Attended all;               // Also the template, the other blocks and the request's own tokens.
  std::vector<float> scores;  // Of the block's entries, once somebody has needed them.

  static size_t bytes(int tokens, const HeadShape& shape) {
    return sizeof(float) * 3 * tokens * shape.query_heads * (shape.head_size + 1);
  }
  void resize(int count, const HeadShape& shape);
};

// How many tokens' worth of rows a sample gets from so many.
int sampled_tokens(int tokens, Rows rows);

// Takes samples from passes, and keeps its working memory from layer to layer.
class Observer {
 public:
  Observer(const Model& model, const Body& body, Block block, Rows rows)
      : model_(model), body_(body), block_(block), rows_(rows) {}

  // Starts the layer, writes the pass's rows into `sample` from `first_token` on, and leaves the
  // attention over all entries in the pass's output. Fails with kInvalid if that is not finite.
  Status observe(Pass& pass, int layer, Sample& sample, int first_token = 0);

  // Shows the pass all that is not the block, and `block` in its place.
  void show(Pass& pass, int layer, int head, const Segment& block) const;

 private:
  struct Drawn {
    size_t row;
    float weight;
  };

  Status download(const Pass& pass, Attended& to) const;
  std::vector<Drawn> draw(int head, int tokens) const;

  const Model& model_;
  const Body& body_;
  Block block_;
  Rows rows_;

  // Of the latest pass.
  std::vector<float> qkv_;
  Attended to_block_;
  Attended to_all_;
};

}  // namespace kvkeep::compact
