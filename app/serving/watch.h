// A server's certificate under watch: some answers are compared with the full cache's.
#pragma once

#include <cstdint>
#include <mutex>
#include <random>
#include <string>

#include "app/serving/served_model.h"
#include "app/serving/settings.h"
#include "app/serving/shelf.h"
#include "base/stopwatch.h"
#include "certify/monitor.h"

namespace kvkeep {

// A question that was answered under the certificate.
struct WatchedQuestion {
  const ServedModel* model;
  std::string context;
  uint64_t commit_id;
  ShelfHold served;
  std::string text;
};

struct WatchStats {
  Monitor monitor;
  uint64_t certified_answers = 0;
  uint64_t fallback_answers = 0;
  double comparison_seconds = 0;
};

// The const calls are thread-safe, and the others are for the thread that uses the models.
class Watch {
 public:
  // Both outlive it.
  Watch(Store& store, const ServingSettings& settings);

  // Tries once more to write a record that the disk refused.
  ~Watch();

  // Fails if the certificate's monitor can't be read.
  Status start();

  // Live requests have no references, so only a certificate of agreement can be watched.
  bool monitors() const;

  // The settings', with any revocation that is known by now.
  Enforcement enforcement() const;

  // Counts an answer, before it is written, and says whether to compare() it. There is one such
  // sample at a time, and beyond a first minute they take at most a tenth of the time.
  bool observe(const Ruling& ruling);

  // Answers greedily under the policy and with the full cache, and may revoke the certificate.
  void compare(const WatchedQuestion& question, const Progress& progress);

  WatchStats stats() const;

 private:
  Result<bool> disagrees(const WatchedQuestion& question, const Progress& progress) const;
  void save();

  Store& store_;
  const ServingSettings& settings_;
  bool sampling_ = false;
  bool unsaved_ = false;
  std::mt19937_64 random_{std::random_device()()};
  double allowance_seconds_;
  Stopwatch since_allowance_;

  mutable std::mutex stats_mutex_;
  WatchStats stats_;
};

}  // namespace kvkeep
