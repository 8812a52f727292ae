// Questions to a named context, which is never prefilled again.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "app/chat.h"
#include "app/completion.h"
#include "app/enforcement.h"
#include "app/engine.h"
#include "app/origin.h"
#include "app/question.h"
#include "base/progress.h"
#include "compress/context.h"
#include "kvstore/store.h"

namespace kvkeep {

struct ContextRequest {
  std::string name;
  std::string model;  // Where the context's model is now. Empty: where it was.
  DeviceChoice device;
  Enforcement enforcement;
  int max_chunks = 0;  // 0: as many as fit.
};

// An earlier question of a chat, with its answer.
struct Exchange {
  std::string question;
  std::string answer;
};

struct Answer {
  Completion completion;
  int cached_tokens = 0;
  int question_tokens = 0;  // With the chat template's, and any earlier exchanges.
  // Of a context in chunks: how many were attended to, and their files, the best first.
  int chunks = 0;
  std::vector<std::string> files;
};

// A context with its model, for any number of questions. One that fits the model's window is held
// in memory; of one in chunks, each question reads those that it needs. One thread at a time.
class OpenContext {
 public:
  // Fails with kInvalid unless the model is the one that the context was made with. The store
  // outlives the result.
  static Result<OpenContext> open(Store& store, const ContextRequest& request,
                                  const Progress& progress);

  OpenContext(OpenContext&&) = default;  // Not assigned, which would drop the engine first.

  // Call it before an ask() with history. A certificate measured single questions, so this brings
  // a context that is under one to the full cache. After a failure, only drop the context.
  Status allow_follow_ups(const Progress& progress);

  // The model sees as many of the last exchanges of `history` as there is room for. A `max_tokens`
  // of 0 is the certified number, or else the usual one. The ruling is for the decoding that open()
  // was given.
  Result<Answer> ask(std::string_view question, CompletionSettings settings,
                     std::span<const Exchange> history = {}) const;

  // Whether the files are still as they were compressed.
  Result<SourceState> check_sources() const;

  const ContextSummary& summary() const { return context_.summary; }
  const Engine& engine() const { return engine_; }
  const Chat& chat() const { return chat_; }
  const KvCache& cache() const { return context_.cache; }  // Empty for a context in chunks.
  const Ruling& ruling() const { return ruling_; }         // What the cache is under, and why.

 private:
  OpenContext(Store& store, ContextRequest request, Engine engine, Chat chat, LoadedContext context)
      : store_(&store),
        request_(std::move(request)),
        engine_(std::move(engine)),
        chat_(std::move(chat)),
        context_(std::move(context)),
        ruling_{summary().policy, summary().certificate} {}

  Status obey(const Ruling& ruling, const Progress& progress);
  Result<PosedQuestion> pose(std::span<const Message> turns, int max_tokens) const;

  Store* store_;
  ContextRequest request_;
  Engine engine_;
  Chat chat_;
  LoadedContext context_;
  Ruling ruling_;
};

}  // namespace kvkeep
