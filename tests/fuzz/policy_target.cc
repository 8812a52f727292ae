#include "compress/policy.h"
#include "tests/fuzz/targets.h"

namespace kvkeep {
namespace {

std::vector<std::string> seeds() {
  return {"full",
          "quant:k4v2",
          "quant:bits=2.5",
          "kvarn:k4v2",
          "oscar:k2v2",
          "full+quant:k8v8",
          "snapkv:keep=0.25",
          "snapkv:entries=64",
          "surgeon:keep=0.05+quant:k4v4"};
}

Status run(std::string_view input) {
  KV_ASSIGN(const Policy policy, Policy::parse(input));
  // Certificates and stored contexts keep the one spelling, which must mean the same.
  const Result<Policy> again = Policy::parse(policy.text());
  KV_CHECK(again.ok() && again->text() == policy.text());
  const ModelConfig config{.layers = 2,
                           .heads = {.query_heads = 4, .kv_heads = 2, .head_size = 64}};
  const Policy full = *Policy::parse("full");
  for (const int tokens : {1, 1000, kMaxPosition}) {
    const size_t bytes = policy.predict_bytes(config, tokens);
    KV_CHECK(bytes == again->predict_bytes(config, tokens));
    KV_CHECK(bytes > 0 && (tokens == 1 || bytes < 2 * full.predict_bytes(config, tokens)));
  }
  return {};
}

}  // namespace

const FuzzTarget kPolicyTarget{"policy", seeds, run};

}  // namespace kvkeep
