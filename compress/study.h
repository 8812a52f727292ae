// What a compacting policy, such as "surgeon:keep=0.05", needs to know of a context beside its
// cache, and the calibration work that the policies of one context share.
//
//     KV_ASSIGN(const ContextPrompt prompt, chat.encode_context(text));
//     KV_TRY(prefill(forward, full, prompt.tokens));
//     Study study(forward, prompt.tokens, prompt.template_tokens, chat_prompts(chat, tokenizer),
//                 threads);
//     study.keep_samples();
//     for (const Policy& policy : policies) {
//       KvCache cache = full.share();
//       KV_TRY(policy.apply(cache, study));
//     }
//
// For a chunk that was prefilled after a share of a prefix, `ids` are the prefix's and then the
// chunk's, and `exact_tokens` is the prefix's length. Each head then keeps the prefix's own
// segments, and those after them are the chunk's: none, if the head keeps nothing of it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "runtime/forward.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/tokenizer.h"

namespace kvkeep {

// How to put a request to the model about a context.
struct Prompts {
  // The tokens between the context's last and the answer's first.
  std::function<Result<std::vector<int32_t>>(std::string_view request)> ask;
  std::function<std::string(std::span<const int32_t> ids)> decode;
  std::function<Result<std::vector<int32_t>>(std::string_view text)> encode;
  std::vector<int32_t> stop_ids;  // Beside the model's own.
};

// For a context from ChatTemplate::encode_context().
Prompts chat_prompts(const ChatTemplate& chat, const Tokenizer& tokenizer);
// For raw text, with no template.
Prompts plain_prompts(const Tokenizer& tokenizer);

// Making one costs nothing: the work is done by the first policy that needs it. Sharing work never
// changes a policy's result. It holds no full cache. One thread at a time.
class Study {
 public:
  // `ids` has a token for each position of the cache, and the first `exact_tokens` stay as they
  // are. `forward` outlives the study. The host's share of the work runs on `threads` threads.
  Study(Forward& forward, std::vector<int32_t> ids, int exact_tokens, Prompts prompts, int threads);

  Forward& forward() const { return *forward_; }
  std::span<const int32_t> ids() const { return ids_; }
  int exact_tokens() const { return exact_tokens_; }
  const Prompts& prompts() const { return prompts_; }
  int threads() const { return threads_; }

  // Calibration holds a few layers' samples at a time. After this, up to 2 GiB of them are kept for
  // further policies.
  void keep_samples();
  // The next `surgeon` policy also fits these shares in its one pass, and keeps the results for the
  // policies that differ from it in `keep` alone.
  void foresee(std::vector<double> keeps);

  // For compress/compact, which defines it.
  struct Notes;
  Notes& notes() { return *notes_; }

 private:
  Forward* forward_;
  std::vector<int32_t> ids_;
  int exact_tokens_;
  Prompts prompts_;
  int threads_;
  std::shared_ptr<Notes> notes_;
};

}  // namespace kvkeep
