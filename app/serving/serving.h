// What a server does with models, whatever the wire: answer, list and compress. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "app/compress.h"
#include "app/serving/scheduler.h"

namespace kvkeep {

// What a caller has sent to be compressed. Nothing in it is ever used as a path.
struct SentContext {
  std::string name;
  std::string model;  // One of ServingSettings::models, or empty for the first.
  std::optional<Goal> goal;
  std::vector<SourceFile> files;
};

// A name that a request can give as its model.
struct Offer {
  std::string name;
  std::optional<ContextSummary> context;  // None for a plain model.
};

class Serving {
 public:
  // `store` outlives it.
  static Result<std::unique_ptr<Serving>> start(Store& store, ServingSettings settings);

  const ServingSettings& settings() const { return settings_; }
  Scheduler& scheduler() { return *scheduler_; }
  const Watch& watch() const { return watch_; }

  // The plain models, and then by name the contexts that can be answered from.
  Result<std::vector<Offer>> offers() const;

  // One at a time, on the caller's thread and beside the batch. While it waits for its turn, it
  // reports the stage "wait".
  Result<CompressReport> compress(SentContext sent, const Progress& progress);

 private:
  Serving(Store& store, ServingSettings settings) : store_(store), settings_(std::move(settings)) {}

  const ServedModel* find_chosen(std::string_view name) const;

  Store& store_;
  const ServingSettings settings_;
  Loader loader_{store_, settings_};
  Watch watch_{store_, settings_};
  std::optional<Scheduler> scheduler_;
  std::timed_mutex compressing_;
};

}  // namespace kvkeep
