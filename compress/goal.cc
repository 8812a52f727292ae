#include "compress/goal.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "compress/compact/compact.h"
#include "compress/divergence.h"
#include "compress/recall.h"

namespace kvkeep {
namespace {

// The smallest that is near lossless on its own. After a compaction, even widths do better for
// their bytes, since `bits=` gives its wide codes to the heads that keep most.
constexpr std::string_view kQuantAlone = "quant:bits=3";
constexpr std::string_view kQuantStacked = "quant:k4v4";

// What `auto` may choose, from the largest to the smallest. These come first,
constexpr std::string_view kQuantRungs[] = {"quant:k8v8", kQuantAlone};
// and then `surgeon` with these shares. The search starts at the second, and most often ends beside
// it, so one pass fits the first three. A second pass fits the others.
constexpr double kKeeps[] = {0.2, 0.1, 0.05, 0.025, 0.0125};
constexpr int kFirstKeep = 1;
constexpr int kKeepsInPass = 3;

// For a ratio, `keep` is a power of this, so that chunks share a few policies.
constexpr double kKeepStep = 0.8;
constexpr int kStepOfQuantAlone = 1;  // At which a stack is as large as kQuantAlone.
constexpr int kMaxRatioFits = 6;
constexpr int kFewestEntries = 4;

std::string compacting(double keep) {
  return fmt::format("surgeon:keep={}+{}", keep, kQuantStacked);
}

// To two digits, as a person would type it.
double keep_of_step(int step) {
  return std::stod(fmt::format("{:.2g}", std::pow(kKeepStep, step)));
}

struct Candidate {
  Policy policy;
  KvCache cache;
  double kl = 0;
};

// Tries policies on shares of one full cache.
class Search {
 public:
  Search(const KvCache& full, Study& study, std::vector<Probe> probes, const Progress& progress)
      : full_(full), study_(study), probes_(std::move(probes)), progress_(progress) {}

  Result<Candidate> make(std::string_view text) const {
    KV_ASSIGN(Policy policy, Policy::parse(text));
    KvCache cache = full_.share();
    KV_TRY(policy.apply(cache, study_, progress_));
    return Candidate{std::move(policy), std::move(cache)};
  }

  // As late as can be, so that its memory and calibration's are seldom held at once.
  Status record_reference() {
    KV_TRY(progress_("measure kl", 0, 0));
    if (reference_) return {};
    KV_ASSIGN(reference_, Reference::record(study_.forward(), full_, probes_));
    return {};
  }

  Status measure(Candidate& candidate) {
    KV_TRY(record_reference());
    KV_ASSIGN(candidate.kl, reference_->divergence(study_.forward(), candidate.cache));
    return {};
  }

  // Goes down the ladder until a policy fails, or up until one passes.
  Result<Candidate> smallest_within(double max_kl) {
    std::vector<std::string> ladder(std::begin(kQuantRungs), std::end(kQuantRungs));
    const int quant_rungs = static_cast<int>(ladder.size());
    int first = quant_rungs - 1;
    if (full_.position() + kStudyRoom <= study_.forward().model().config.window) {
      std::ranges::transform(kKeeps, std::back_inserter(ladder), compacting);
      first = quant_rungs + kFirstKeep;
      study_.foresee({kKeeps, kKeeps + kKeepsInPass});
    }
    KV_ASSIGN(const Recall recall, Recall::record(study_, full_));
    KV_ASSIGN(Candidate best, make("full"));
    const auto improves = [&](int rung) -> Result<bool> {
      if (rung == quant_rungs + kKeepsInPass) {
        study_.foresee({kKeeps + kKeepsInPass, std::end(kKeeps)});
        reference_.reset();
      }
      KV_ASSIGN(Candidate candidate, make(ladder[rung]));
      if (candidate.cache.bytes() >= best.cache.bytes()) return false;
      KV_ASSIGN(const bool recalls, recall.holds(study_.forward(), candidate.cache));
      if (!recalls) return false;
      KV_TRY(measure(candidate));
      if (candidate.kl > max_kl) return false;
      best = std::move(candidate);
      return true;
    };
    KV_ASSIGN(const bool descends, improves(first));
    const int step = descends ? 1 : -1;
    for (int rung = first + step; rung >= 0 && rung < std::ssize(ladder); rung += step) {
      KV_ASSIGN(const bool passed, improves(rung));
      if (passed != descends) break;
    }
    return best;
  }

  // The mildest policy that is small enough, or else the smallest that was tried.
  Result<Candidate> of_ratio(double ratio, size_t shared_bytes) {
    const double wanted = double(full_.bytes() - shared_bytes) / ratio;
    const auto excess = [&](const Candidate& candidate) {
      return (double(candidate.cache.bytes()) - double(shared_bytes)) / wanted;
    };
    KV_ASSIGN(Candidate candidate, make("full"));
    for (const std::string_view text : kQuantRungs) {
      if (excess(candidate) <= 1) break;
      KV_ASSIGN(candidate, make(text));
    }
    const auto steps_to = [](double share) {
      return static_cast<int>(std::ceil(std::log(share) / std::log(kKeepStep)));
    };
    int step = kStepOfQuantAlone;
    const int last = std::max(step + 1, steps_to(double(kFewestEntries) / full_.position()));
    for (int fit = 0; fit < kMaxRatioFits && excess(candidate) > 1 && step < last; ++fit) {
      step = std::min(last, step + steps_to(1 / excess(candidate)));
      // The template doesn't shrink, so the first guess is often a step or two short.
      if (fit == 0) study_.foresee({keep_of_step(step + 1), keep_of_step(step + 2)});
      KV_ASSIGN(candidate, make(compacting(keep_of_step(step))));
    }
    KV_TRY(measure(candidate));
    return candidate;
  }

 private:
  const KvCache& full_;
  Study& study_;
  std::vector<Probe> probes_;
  const Progress& progress_;
  std::optional<Reference> reference_;
};

Result<Candidate> follow(const Goal& goal, Search& search, const Model& model, KvCache& cache,
                         size_t shared_bytes, const Progress& progress) {
  if (goal.chooses()) {
    return goal.ratio > 0 ? search.of_ratio(goal.ratio, shared_bytes)
                          : search.smallest_within(goal.max_kl);
  }
  KV_ASSIGN(const Policy policy, Policy::parse(goal.policy));
  if (policy.compacts()) {
    KV_ASSIGN(Candidate only, search.make(goal.policy));
    KV_TRY(search.measure(only));
    return only;
  }
  // In place, which lets go of the full cache a layer at a time.
  KV_TRY(search.record_reference());
  Candidate only{policy, std::move(cache)};
  KV_TRY(policy.apply(model, only.cache, progress));
  KV_TRY(search.measure(only));
  return only;
}

}  // namespace

Result<size_t> Goal::predict_bytes(const ModelConfig& config, int tokens) const {
  if (chooses() && ratio > 0) return size_t(double(full_cache_bytes(config, tokens)) / ratio);
  KV_ASSIGN(const Policy likely, Policy::parse(chooses() ? kQuantAlone : policy));
  return likely.predict_bytes(config, tokens);
}

size_t Goal::calibration_bytes(const ModelConfig& config, int tokens) const {
  if (const Result<Policy> given = Policy::parse(policy); given.ok() && !given->compacts())
    return 0;
  return compact::peak_bytes(config, tokens);
}

Result<Reached> reach_goal(const Goal& goal, KvCache& cache, Study& study,
                           std::span<const std::vector<int32_t>> questions, size_t shared_bytes,
                           const Progress& progress) {
  if (!goal.chooses()) {
    KV_ASSIGN(const Policy given, Policy::parse(goal.policy));
    if (given.lossless()) return Reached{given.text()};
  }
  Forward& forward = study.forward();
  std::vector<int32_t> stop_ids = forward.model().config.stop_ids;
  stop_ids.insert(stop_ids.end(), study.prompts().stop_ids.begin(), study.prompts().stop_ids.end());
  KV_ASSIGN(std::vector<Probe> probes,
            answer_greedily(forward, cache, questions, kProbeAnswerTokens, stop_ids, progress));
  Search search(cache, study, std::move(probes), progress);
  KV_ASSIGN(Candidate chosen, follow(goal, search, forward.model(), cache, shared_bytes, progress));
  cache = std::move(chosen.cache);
  return Reached{chosen.policy.text(), chosen.kl};
}

}  // namespace kvkeep
