#include "app/calibrate.h"

#include "base/stopwatch.h"
#include "cli/command.h"
#include "cli/format.h"
#include "cli/shared_options.h"

namespace kvkeep::cli {
namespace {

class Calibrate : public Command {
 public:
  void declare(Options& options) override {
    declare_model(options, &request_.model);
    options.path("--text", "FILE", "Text like your contexts, to read beside the built-in one",
                 &request_.text);
    options.path("--rotations", "FILE", "OSCAR's own rotations as safetensors, for oscar:k2v2",
                 &request_.rotations);
    declare_device(options, &request_.device);
  }

  Status run(Console& console) override {
    const Stopwatch stopwatch;
    KV_ASSIGN(const CalibrateReport report, calibrate_model(request_, console.progress()));
    console.print(format_table(
        {{"model", report.model},
         {"text", format_count(report.tokens, "token")},
         {"file", fmt::format("{}, {}", report.file.string(), format_bytes(report.bytes))},
         {"time", format_seconds(stopwatch.seconds())}}));
    console.print_json(Json::object({{"model", report.model},
                                     {"tokens", report.tokens},
                                     {"file", report.file.string()},
                                     {"bytes", report.bytes},
                                     {"seconds", stopwatch.seconds()}}));
    return {};
  }

 private:
  CalibrateRequest request_;
};

}  // namespace

std::unique_ptr<Command> make_calibrate() { return std::make_unique<Calibrate>(); }

}  // namespace kvkeep::cli
