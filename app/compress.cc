#include "app/compress.h"

#include <ctime>

#include "app/calibration_file.h"
#include "app/compress_plan.h"
#include "app/ranking.h"
#include "app/sources/labels.h"
#include "base/machine.h"
#include "compress/chunked.h"
#include "compress/context_record.h"
#include "runtime/generate.h"

namespace kvkeep {
namespace {

// Better to say so now than to be killed deep in the prefill. Mapped weights can be paged out.
Status check_memory(const CompressPlan& plan) {
  return check_host_memory(plan.report.peak_memory_bytes - weight_bytes(plan.model.config),
                           fmt::format("compressing {} tokens", plan.report.context.tokens));
}

// A token costs more the later it comes, so a prefill's progress is counted in multiplications.
Progress in_units_of_work(const ModelConfig& config, const Progress& progress) {
  const double queries = config.heads.query_heads * config.heads.head_size;
  const double per_token =
      config.hidden_size * (config.heads.qkv_width() + queries + 3.0 * config.mlp_size);
  const auto work = [=](double tokens) { return int64_t(tokens * (per_token + tokens * queries)); };
  return [work, &progress](std::string_view stage, int64_t done, int64_t total) {
    return progress(stage, work(done), work(total));
  };
}

// One run, from the moment when the model is loaded.
struct Job {
  Store& store;
  const Engine& engine;
  CompressPlan& plan;
  Goal goal;
  Digest calibration;
  int threads;
  const Progress& progress;

  ContextSummary& context() const { return plan.report.context; }

  Status obey_certificate(const Enforcement& enforcement) {
    KV_ASSIGN(const Ruling ruling, rule(enforcement, engine, plan.chat, plan.passages[0].ids));
    if (!ruling.certificate.empty()) KV_TRY(keep_certificate(enforcement));
    goal.policy = ruling.policy;
    context().certificate = ruling.certificate;
    plan.report.fallback_reason = ruling.reason;
    return {};
  }

  // All but the text that decides a cache's bytes.
  Key basis() const {
    return root_key({{"model", to_hex(context().fingerprint)},
                     {"template", std::string(plan.chat.format.family())},
                     {"goal", fmt::format("{} {} {}", goal.policy, goal.max_kl, goal.ratio)},
                     {"calibration", to_hex(calibration)},
                     {"certificate", context().certificate}});
  }

  std::string recipe() const {
    const std::string rest =
        fmt::format("{} {} {}", to_hex(plan.origin.digest), context().chunks, context().model);
    return to_hex(next_key(basis(), {}, rest));
  }

  bool is_stored_already() const {
    const Result<ContextSummary> stored = find_context(store, context().name);
    if (!stored.ok() || stored->recipe != context().recipe) return false;
    if (!verify_context(store, context().name).ok()) return false;
    context() = *stored;
    return true;
  }

  Status make_whole() const {
    const Passage& whole = plan.passages.front();
    KvCache cache(engine.model());
    // With the template in a segment of its own, compacting a share of the cache needs no copy.
    const std::span ids(whole.ids);
    if (goal.chooses()) {
      KV_TRY(prefill(engine.forward(), cache, ids.first(plan.template_tokens)));
      cache = cache.share();
    }
    KV_TRY(prefill(engine.forward(), cache, ids.subspan(cache.position()),
                   in_units_of_work(plan.model.config, progress)));
    Study study(engine.forward(), whole.ids, plan.template_tokens,
                chat_prompts(plan.chat.format, plan.chat.tokenizer), threads);
    KV_ASSIGN(const Reached reached, reach_goal(goal, cache, study, whole.questions, 0, progress));
    context().policy = reached.policy;
    context().kl = reached.kl;
    context().created = std::time(nullptr);
    const ContextSource source{whole.ids, whole.files, plan.origin.bytes};
    KV_ASSIGN(context(), save_context(store, context(), source, cache, progress));
    return {};
  }

  // Some templates state today's date, which is no reason to compute every chunk again.
  void keep_earlier_opening() const {
    const auto opening = [&](const Record& record) -> Result<ContextDescription> {
      KV_ASSIGN(const Catalog catalog, read_catalog(store, record));
      return describe_record(store, catalog.chunks.front().record);
    };
    const auto earlier = read_context<ContextDescription>(store, context().name, opening);
    if (earlier.ok() && earlier->summary.recipe == to_hex(basis())) {
      plan.frame.opening = earlier->source.ids;
    }
  }

  ContextSummary chunk_summary(const Reached& reached) const {
    return {.name = context().name,
            .policy = reached.policy,
            .fingerprint = context().fingerprint,
            .kl = reached.kl,
            .recipe = to_hex(basis())};
  }

  Status make_chunk(const Passage& chunk, const KvCache& opening, RecordWriter& writer) const {
    KvCache cache = opening.share();
    KV_TRY(prefill(engine.forward(), cache, chunk.ids));
    std::vector<int32_t> ids = plan.frame.opening;
    ids.insert(ids.end(), chunk.ids.begin(), chunk.ids.end());
    Prompts prompts = chat_prompts(plan.chat.format, plan.chat.tokenizer);
    prompts.ask = [&, ask = prompts.ask](std::string_view request) -> Result<std::vector<int32_t>> {
      KV_ASSIGN(std::vector<int32_t> asked, ask(request));
      asked.insert(asked.begin(), plan.frame.question_lead.begin(), plan.frame.question_lead.end());
      return asked;
    };
    Study study(engine.forward(), std::move(ids), opening.position(), std::move(prompts), threads);
    KV_ASSIGN(const Reached reached,
              reach_goal(goal, cache, study, chunk.questions, opening.bytes(), no_progress));
    KV_TRY(write_context(writer, chunk_summary(reached), {chunk.ids},
                         without_opening(engine.model(), cache, opening.position())));
    return {};
  }

  Status make_chunks() const {
    keep_earlier_opening();
    const std::vector<int32_t>& opening_ids = plan.frame.opening;
    KvCache opening(engine.model());
    KV_TRY(prefill(engine.forward(), opening, opening_ids));
    const auto write_opening = [&](RecordWriter& writer) -> Status {
      KV_TRY(write_context(writer, chunk_summary({"full"}), {opening_ids}, opening));
      return {};
    };
    const Key opening_key = next_key(basis(), opening_ids);
    std::vector<ChunkOrder> orders = {{opening_key, {}, opening.position(), write_opening}};
    for (const Passage& chunk : plan.passages) {
      orders.push_back({next_key(opening_key, chunk.ids), chunk.files,
                        static_cast<int>(chunk.ids.size()),
                        [&](RecordWriter& writer) { return make_chunk(chunk, opening, writer); }});
    }
    KV_ASSIGN(const std::string search_index, build_search_index(plan.chunk_texts));
    context().created = std::time(nullptr);
    const ContextSource source{{}, plan.report.files, plan.origin.bytes};
    KV_ASSIGN(const SavedChunks saved,
              save_chunks(store, context(), source, search_index, orders, progress));
    context() = saved.catalog.summary;
    plan.report.chunks_made = saved.made;
    plan.report.chunk_policies = saved.catalog.policies();
    return {};
  }
};

}  // namespace

Status check_context_name(const std::string& name) {
  KV_TRY(check_record_name(name));
  if (printable(name) == name) return {};
  return fail(ErrorCode::kInvalid, "the name '{}' has a control character or is not UTF-8", name);
}

Result<CompressReport> plan_compression(const CompressRequest& request, const Progress& progress) {
  if (request.enforcement.certificate) {
    return fail(ErrorCode::kInvalid,
                "a dry run reads no weights, so it can't check a certificate; give --policy");
  }
  KV_ASSIGN(CompressPlan plan, make_plan(request, progress));
  return std::move(plan.report);
}

Result<CompressReport> compress(Store& store, const CompressRequest& request,
                                const Progress& progress) {
  KV_ASSIGN(OpenDevice device, open_device(request.device));
  KV_ASSIGN(CompressPlan plan, make_plan(request, progress));
  if (device.kind == DeviceKind::kCpu) KV_TRY(check_memory(plan));
  KV_ASSIGN(const auto folder, find_weights(plan.model, progress));
  KV_ASSIGN(const Engine engine, Engine::load(std::move(device), folder));
  ContextSummary& context = plan.report.context;
  KV_ASSIGN(context.fingerprint, context_fingerprint(engine.model(), plan.chat));

  KV_ASSIGN(const Digest calibration, calibration_origin(engine.model()));
  Job job{store, engine, plan, request.goal, calibration, request.device.threads, progress};
  if (request.enforcement.certificate) KV_TRY(job.obey_certificate(request.enforcement));
  context.recipe = job.recipe();
  plan.report.unchanged = job.is_stored_already();
  if (!plan.report.unchanged) KV_TRY(context.chunks > 0 ? job.make_chunks() : job.make_whole());
  return std::move(plan.report);
}

}  // namespace kvkeep
