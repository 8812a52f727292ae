#include "app/compress.h"

#include <malloc.h>

#include "base/stopwatch.h"
#include "cli/command.h"
#include "cli/open_store.h"
#include "cli/reports.h"
#include "cli/shared_options.h"

namespace kvkeep::cli {
namespace {

// Prints the files that were skipped, and then what `table` and `fields` say of the context.
void print(Console& console, const CompressReport& report, const Table& table,
           Json::Fields fields) {
  for (const SkippedFile& file : report.skipped) {
    console.print(fmt::format("skipped {} ({})\n", file.label, file.reason));
  }
  console.print(format_table(table));
  fields.emplace_back("files", Json::list(report.files));
  fields.emplace_back("skipped", Json::list(report.skipped, [](const SkippedFile& file) {
                        return Json::object({{"path", file.label}, {"reason", file.reason}});
                      }));
  console.print_json(Json::object(fields));
}

void declare_goal(Options& options, Goal* goal) {
  const auto take = [goal](const std::string& typed) -> Status {
    goal->policy = typed;
    if (goal->chooses()) return {};
    KV_ASSIGN(const Policy parsed, Policy::parse(typed));
    goal->policy = parsed.text();
    return {};
  };
  options.custom("--policy", "POLICY", "Such as auto, full or quant:k4v2", take).default_text =
      goal->policy;
  options.number("--max-kl", "The most divergence that auto accepts", &goal->max_kl, 0, 100);
  options.number("--ratio", "Make it N times smaller, whatever that loses", &goal->ratio, 1, 1000)
      .excludes = "--policy --max-kl";
}

class Compress : public Command {
 public:
  void declare(Options& options) override {
    options.paths("PATH", "Files and folders", &request_.paths);
    options.text("--name", "NAME", "Replaces any context of this name", &request_.name).required =
        true;
    declare_model(options, &request_.model);
    options.texts("--include", "PATTERN", "Read only files that match; may be repeated",
                  &request_.filter.include);
    options.texts("--exclude", "PATTERN", "Skip what matches; may be repeated",
                  &request_.filter.exclude);
    declare_goal(options, &request_.goal);
    options.path("--certificate", "FILE", "Use the policy that it selects", &certificate_)
        .excludes = "--policy --max-kl --ratio";
    options.flag("--dry-run", "Only give the tokens, the size and the peak memory", &dry_run_);
    declare_device(options, &request_.device);
    declare_store(options, &store_);
  }

  Status check_usage() const override {
    if (request_.goal.chooses() || request_.goal.max_kl == Goal().max_kl) return {};
    return fail(ErrorCode::kInvalid, "--max-kl is for --policy auto");
  }

  Status run(Console& console) override {
    KV_ASSIGN(request_.enforcement, make_enforcement(certificate_, store_));
    return dry_run_ ? predict(console) : make(console);
  }

 private:
  Status predict(Console& console) {
    KV_ASSIGN(const CompressReport report, plan_compression(request_, console.progress()));
    Table table = describe_sizes(report.context);
    if (request_.goal.chooses())
      table.push_back({"", "an estimate: the policy is chosen by measuring"});
    table.push_back({"memory", fmt::format("about {} at the peak of compressing on a CPU",
                                           format_bytes(report.peak_memory_bytes))});
    Json::Fields fields = size_fields(report.context);
    fields.emplace_back("peak_memory_bytes", report.peak_memory_bytes);
    print(console, report, table, std::move(fields));
    return {};
  }

  Status make(Console& console) {
    const Stopwatch stopwatch;
    // The fit's large matrices change size from layer to layer, and would leave holes in the heap.
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    KV_ASSIGN(const auto store, open_shared_store(store_, StoreUse::kWrite));
    KV_ASSIGN(const CompressReport report, compress(*store, request_, console.progress()));
    Table table = describe_stored(report.context);
    const ContextSummary& context = report.context;
    if (report.unchanged) {
      table.push_back({"work", "none: nothing has changed"});
    } else if (context.chunks > 0) {
      table.push_back(
          {"work", fmt::format("{} made, {} kept", format_count(report.chunks_made, "chunk"),
                               context.chunks - report.chunks_made)});
    }
    if (report.chunk_policies.size() > 1) {
      for (const auto& [policy, chunks] : report.chunk_policies) {
        table.push_back({"", fmt::format("{} under {}", format_count(chunks, "chunk"), policy)});
      }
    }
    if (const double ratio = double(context.full_bytes) / double(context.bytes);
        ratio < request_.goal.ratio) {
      console.note(fmt::format("(only {:.3g} times smaller, not {})", ratio, request_.goal.ratio));
    }
    table.push_back({"time", format_seconds(stopwatch.seconds())});
    Json::Fields fields = stored_fields(report.context);
    fields.insert(fields.end(), {{"seconds", stopwatch.seconds()},
                                 {"unchanged", report.unchanged},
                                 {"chunks_made", report.chunks_made}});
    if (!certificate_.empty()) fields.emplace_back("fallback_reason", report.fallback_reason);
    note_fallback(console, report.fallback_reason);
    print(console, report, table, std::move(fields));
    return {};
  }

  CompressRequest request_;
  std::filesystem::path certificate_;
  bool dry_run_ = false;
  std::filesystem::path store_;
};

}  // namespace

std::unique_ptr<Command> make_compress() { return std::make_unique<Compress>(); }

}  // namespace kvkeep::cli
