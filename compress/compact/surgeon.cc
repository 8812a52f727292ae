#include "compress/compact/surgeon.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compress/compact/calibration.h"
#include "compress/compact/selection.h"
#include "compress/portable/key_fit.h"

namespace kvkeep::compact {
namespace {

// One of the sizes that are fitted together.
struct Order {
  Settings settings;
  Compacted compacted;
};

class BlockFit {
 public:
  BlockFit(Study& study, const Body& body, Block block, LayerFit& fit, const Progress& progress)
      : study_(study),
        body_(body),
        block_(block),
        fit_(fit),
        progress_(progress),
        layers_(study.forward().model().config.layers),
        heads_(study.forward().model().config.heads.kv_heads) {}

  // One pass over the layers. The orders differ in their size alone.
  Status run(std::span<Order> orders, std::span<const Coding> codings) {
    std::vector<Selection> selections;
    for (const Order& order : orders) {
      KV_ASSIGN(Selection selection, plan(order.settings));
      selections.push_back(std::move(selection));
    }
    const Settings& settings = orders.front().settings;
    const int held =
        settings.published || settings.on_policy
            ? 1
            : footprint(study_.forward().model().config, block_.entries, body_.entries()).layers;
    Calibration calibration(study_, body_, block_, settings, held);
    for (int ahead = 0; ahead < layers_ + held - 1; ++ahead) {
      if (ahead < layers_) KV_TRY(rank(calibration, settings, ahead, selections));
      const int layer = ahead - held + 1;
      if (layer < 0) continue;
      if (held > 1) KV_TRY(load(calibration, settings, layer));
      for (size_t i = 0; i < orders.size(); ++i) {
        const auto refit = [&](const Lists& few) {
          return fit_.refit(few,
                            codings.empty() ? codings : codings.subspan(layer * heads_, heads_));
        };
        KV_ASSIGN(std::vector<Segment> segments,
                  a_few_heads_at_a_time<Segment>(selections[i].take(), refit));
        if (settings.portable) {
          KV_ASSIGN(segments,
                    portable::fit_keys(study_.forward().model(), calibration.sample(layer),
                                       body_.slices(layer, block_), segments, study_.threads()));
        }
        for (int head = 0; head < heads_; ++head) {
          orders[i].compacted[layer * heads_ + head].push_back(segments[head]);
        }
        if (settings.on_policy) calibration.go_on(layer, segments);
      }
    }
    return {};
  }

 private:
  Result<Selection> plan(const Settings& settings) {
    const double mean = settings.share(body_.entries()) * block_.entries;
    if (!settings.uneven) {
      const int budget = std::max<int>(1, std::lround(mean));
      return Selection(settings, block_, std::vector(layers_ * heads_, budget));
    }
    auto& forecasts = study_.notes().forecasts;
    if (!forecasts.contains(block_)) {
      KV_TRY(report(0));
      KV_ASSIGN(Forecast forecast, make_forecast(study_, body_, block_, fit_));
      forecasts[block_] = std::move(forecast);
    }
    const Settings planner{.queries = settings.published ? Settings().queries : settings.queries};
    const bool plans_ahead = settings.published || settings.on_policy;
    Selection selection(plans_ahead ? planner : settings, block_, forecasts[block_], layers_,
                        std::llround(mean * layers_ * heads_));
    if (!plans_ahead) return selection;

    // On-policy, no refit can wait for later layers. And the papers' budgets come from measuring
    // each model. So these get the budgets of a whole pass of their own.
    Calibration calibration(study_, body_, block_, planner, 1);
    for (int layer = 0; layer < layers_; ++layer) {
      KV_TRY(rank(calibration, planner, layer, {&selection, 1}));
    }
    std::vector<int> budgets;
    for (int layer = 0; layer < layers_; ++layer) {
      for (const std::vector<int>& kept : selection.take()) budgets.push_back(kept.size());
    }
    return Selection(settings, block_, std::move(budgets));
  }

  // Of the body's entries, as if the block's went by with the layers.
  Status report(int layer) const {
    return progress_("compact", block_.first + int64_t{block_.entries} * layer / layers_,
                     body_.entries());
  }

  Status load(const Calibration& calibration, const Settings& settings, int layer) {
    return fit_.load(settings, calibration.sample(layer), body_.slices(layer, block_));
  }

  // Leaves the layer loaded.
  Status rank(Calibration& calibration, const Settings& settings, int layer,
              std::span<Selection> selections) {
    KV_TRY(report(layer));
    KV_TRY(calibration.observe(layer));
    KV_TRY(load(calibration, settings, layer));
    // Our own settings all score alike.
    std::vector<float>& scores = calibration.sample(layer).scores;
    if (scores.empty() || settings.published) {
      KV_ASSIGN(scores, fit_.score());
    }
    for (Selection& selection : selections) KV_TRY(selection.rank(fit_, scores));
    return {};
  }

  Study& study_;
  const Body& body_;
  Block block_;
  LayerFit& fit_;
  const Progress& progress_;
  int layers_;
  int heads_;
};

}  // namespace

Result<Compacted> fit_blocks(Study& study, const Body& body, const Settings& settings,
                             std::span<const Coding> codings, const Progress& progress) {
  Study::Notes& notes = study.notes();
  if (auto fitted = notes.fitted.extract(settings.text());
      !fitted.empty() && std::ranges::equal(fitted.mapped().first, codings)) {
    return std::move(fitted.mapped().second);
  }
  const Model& model = study.forward().model();
  std::vector<Order> orders = {
      {settings, Compacted(model.config.layers * model.config.heads.kv_heads)}};
  for (const double keep : std::exchange(notes.foreseen, {})) {
    if (settings.on_policy || keep == settings.keep) continue;
    orders.push_back(orders.front());
    orders.back().settings.keep = keep;
    orders.back().settings.entries = 0;
  }

  LayerFit layer_fit(model, study.threads());
  for (const Block block : body.blocks()) {
    KV_TRY(BlockFit(study, body, block, layer_fit, progress).run(orders, codings));
  }
  for (Order& order : std::span(orders).subspan(1)) {
    auto& [rounding, compacted] = notes.fitted[order.settings.text()];
    rounding.assign(codings.begin(), codings.end());
    compacted = std::move(order.compacted);
  }
  return std::move(orders.front().compacted);
}

}  // namespace kvkeep::compact
