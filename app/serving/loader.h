// Finds or loads all that a request needs: its model, its context and its earlier turns.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "app/serving/inquiry.h"
#include "app/serving/served_model.h"
#include "app/serving/settings.h"
#include "app/serving/shelf.h"

namespace kvkeep {

// A request that is ready for its first pass.
struct Prepared {
  ServedModel* model;
  Footing footing;
  std::vector<int32_t> ids;  // The prompt's, after the context's.
  size_t reused_tokens = 0;  // Those of them that are in the footing's cache.
  Ruling ruling{"full"};
  uint64_t commit_id = 0;  // Of the context.
  std::vector<std::string> files;
};

// One thread at a time, but for chosen().
class Loader {
 public:
  static constexpr size_t kMaxModelsOnDemand = 2;

  // Both outlive it.
  Loader(Store& store, const ServingSettings& settings)
      : store_(store), settings_(settings), shelf_(settings.loaded_bytes) {}

  Status load_chosen_models();
  // Those of the settings, which never change after that.
  const std::vector<std::unique_ptr<ServedModel>>& chosen() const { return chosen_; }

  // The store is consulted every time, so a context is served as it is now. If `busy`, earlier
  // results are still in use, and this gives nothing where it needs their room.
  Result<std::optional<Prepared>> prepare(const Inquiry& inquiry, const Enforcement& enforcement,
                                          bool busy, const Progress& progress);

  Shelf& shelf() { return shelf_; }
  size_t models() const { return chosen_.size() + on_demand_.size(); }
  uint64_t loads() const { return loads_; }  // Of contexts and chunks.

 private:
  struct Order;

  Result<std::optional<Prepared>> prepare_context(const Order& order);
  Result<ServedModel*> model_for(const ContextSummary& context, bool busy);
  Result<bool> stand_on_whole(const Order& order, const ContextSummary& context, Prepared& ready);
  Result<bool> stand_on_chunks(const Order& order, const ContextSummary& context, Prepared& ready);

  Store& store_;
  const ServingSettings& settings_;
  std::vector<std::unique_ptr<ServedModel>> chosen_;
  std::list<std::unique_ptr<ServedModel>> on_demand_;  // The one used last is last.
  Shelf shelf_;                                        // Dropped before the models.
  uint64_t loads_ = 0;
};

}  // namespace kvkeep
