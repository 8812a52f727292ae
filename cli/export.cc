#include <optional>

#include "app/export.h"
#include "cli/command.h"
#include "cli/open_store.h"
#include "cli/reports.h"
#include "cli/shared_options.h"
#include "compress/archive.h"

namespace kvkeep::cli {
namespace {

class Export : public Command {
 public:
  void declare(Options& options) override {
    options.text("NAME", "", "The context", &name_);
    options.path("FILE", "", "It reveals the context's text", &file_);
    const auto take_format = [this](const std::string& typed) -> Status {
      if (typed == "safetensors") {
        format_ = EngineFormat::kSafetensors;
      } else if (typed == "llama.cpp") {
        format_ = EngineFormat::kLlamaCpp;
      } else if (typed != "kvkeep") {
        return fail(ErrorCode::kInvalid, "'{}' is not kvkeep, safetensors or llama.cpp", typed);
      }
      return {};
    };
    options
        .custom("--format", "FORMAT",
                "kvkeep, safetensors (for transformers and vLLM) or llama.cpp", take_format)
        .default_text = "kvkeep";
    options.path("--like", "SLOT",
                 "For llama.cpp: a slot that the server saved, to match its settings", &like_);
    options.text("--model", "MODEL", "Where the context's model is now", &model_);
    declare_store(options, &store_);
  }

  Status check_usage() const override {
    if (like_.empty() || format_ == EngineFormat::kLlamaCpp) return {};
    return fail(ErrorCode::kInvalid, "--like needs --format llama.cpp");
  }

  Status run(Console& console) override {
    KV_ASSIGN(const auto store, open_shared_store(store_, StoreUse::kRead));
    KV_ASSIGN(const Exported exported, write(*store, console.progress()));
    note_fallback(console, exported.fallback_reason);
    console.print(printable_line(fmt::format("exported {} to {}", name_, file_.string())));
    Json::Fields fields = stored_fields(exported.context);
    fields.emplace_back("file", file_.string());
    fields.emplace_back("fallback_reason", exported.fallback_reason);
    console.print_json(Json::object(fields));
    return {};
  }

 private:
  Result<Exported> write(Store& store, const Progress& progress) const {
    if (!format_) {
      KV_ASSIGN(ContextSummary context, export_context(store, name_, file_, progress));
      return Exported{std::move(context)};
    }
    KV_ASSIGN(const Enforcement enforcement, make_enforcement({}, store_));
    return export_for_engine(store, {name_, model_, file_, *format_, like_, enforcement}, progress);
  }

  std::string name_;
  std::filesystem::path file_;
  std::optional<EngineFormat> format_;  // None for our own.
  std::filesystem::path like_;
  std::string model_;
  std::filesystem::path store_;
};

}  // namespace

std::unique_ptr<Command> make_export() { return std::make_unique<Export>(); }

}  // namespace kvkeep::cli
