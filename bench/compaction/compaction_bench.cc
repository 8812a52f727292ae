// The timings of docs/compaction.md, on one thread and the first TOKENS tokens of a text:
//
//     compaction_bench MODEL_FOLDER TEXT_FILE TOKENS POLICY    each stage, and the peak of memory
//     compaction_bench MODEL_FOLDER TEXT_FILE TOKENS --fit DUMP    the fit alone: see am_peer.py
//
// A folder without weights gets random ones. Times are the processor's.
#include <sys/resource.h>

#include <cstdio>
#include <ctime>
#include <fstream>
#include <map>

#include "compress/compact/budgets.h"
#include "compress/compact/device_floats.h"
#include "compress/compact/layer_fit.h"
#include "compress/policy.h"
#include "kernels/cpu/device.h"
#include "runtime/generate.h"
#include "runtime/mapped_file.h"

namespace kvkeep::compact {
namespace {

constexpr int kFitRatio = 20;
constexpr int kFitLayerStep = 5;

double now() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

Status time_stages(KvCache& cache, Study& study, std::string_view text) {
  KV_ASSIGN(const Policy policy, Policy::parse(text));
  std::map<std::string, double> seconds;
  std::string stage = "calibrate";
  double last = now();
  KV_TRY(policy.apply(cache, study, [&](std::string_view next, int64_t, int64_t) -> Status {
    const double start = std::exchange(last, now());
    seconds[std::exchange(stage, next)] += last - start;
    return {};
  }));
  for (const auto& [name, time] : seconds) fmt::print("{} {:.3f} s\n", name, time);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("peak {} MB\n", usage.ru_maxrss / 1000);
  return {};
}

// From queries and entries to the compacted layer, with the attention that gives the targets.
Status fit_layer(const Model& model, LayerFit& fit, const Settings& settings, const Pass& pass,
                 const Sample& sample, const std::vector<SegmentView>& views) {
  const int entries = views.front().entries;
  const int count = entries / kFitRatio;
  attend_to(model, pass.batch().qkv(), sample.tokens, views, pass.output(), pass.log_sum_exp());
  KV_TRY(fit.load(settings, sample, views));
  KV_ASSIGN(const std::vector<float> scores, fit.score());
  std::vector<std::vector<int>> kept;
  for (size_t head = 0; head < views.size(); ++head) {
    kept.push_back(highest(std::span(scores).subspan(head * entries, entries),
                           settings.compensate ? 4 * count : count));
  }
  if (settings.compensate) {
    KV_ASSIGN(const std::vector<Ranking> rankings, fit.rank(kept));
    for (size_t head = 0; head < views.size(); ++head) {
      kept[head].assign(rankings[head].entries.begin(), rankings[head].entries.begin() + count);
    }
  }
  KV_TRY(fit.refit(kept, {}));
  return {};
}

// Six int32 sizes, the queries as fp32, and then each head's segment.
Status dump_layer(const Model& model, const Sample& sample, std::span<const SegmentView> views,
                  std::ofstream& out) {
  const auto write = [&](std::span<const std::byte> bytes) {
    out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  };
  const auto [query_heads, kv_heads, size] = model.config.heads;
  const int entries = views.front().entries;
  const int32_t sizes[] = {sample.tokens, query_heads, kv_heads,
                           size,          entries,     entries / kFitRatio};
  write(std::as_bytes(std::span(sizes)));
  write(std::as_bytes(std::span(sample.queries)));
  for (const SegmentView& view : views) {
    KV_ASSIGN(const HostSegment segment, HostSegment::download(*model.device, view));
    write(segment.bytes());
  }
  return {};
}

Status time_fit(KvCache& cache, Study& study, const char* dump) {
  const Model& model = study.forward().model();
  KV_ASSIGN(const Body body, Body::take(cache, study.exact_tokens()));
  const Block block{0, body.entries() / kTileSlots * kTileSlots};
  KV_ASSIGN(const Requests requests, make_requests(study, body, block, Queries::kRepeat));
  KV_ASSIGN(Pass pass, Pass::begin(study.forward(), cache, requests));
  Observer observer(model, body, block, Rows::kAll);
  Sample sample;
  sample.resize(pass.batch().tokens(), model.config.heads);
  LayerFit fit(model, 1);
  std::ofstream out(dump, std::ios::binary);
  std::map<std::string, double> seconds;
  for (int layer = 0; layer < model.config.layers; ++layer) {
    KV_TRY(observer.observe(pass, layer, sample));
    pass.finish(layer);
    if (layer % kFitLayerStep != 0) continue;
    KV_TRY(dump_layer(model, sample, body.slices(layer, block), out));
    for (const char* method : {"am", "surgeon"}) {
      const Settings settings = parse_settings(find_method(method).value(), "keep=1").value();
      const double start = now();
      KV_TRY(fit_layer(model, fit, settings, pass, sample, body.slices(layer, block)));
      seconds[method] += now() - start;
    }
  }
  for (const auto& [name, time] : seconds) fmt::print("{} {:.3f} s\n", name, time);
  return {};
}

Status measure(std::span<char*> arguments) {
  const std::filesystem::path folder = arguments[0];
  KV_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(folder));
  KV_ASSIGN(const ChatTemplate chat, ChatTemplate::load(folder, tokenizer));
  KV_ASSIGN(const MappedFile file, map_file(arguments[1]));
  KV_ASSIGN(ContextPrompt prompt, chat.encode_context(file.text()));
  prompt.tokens.resize(std::clamp<size_t>(std::strtoul(arguments[2], nullptr, 10), 2 * kTileSlots,
                                          prompt.tokens.size()));
  KV_ASSIGN(const ModelConfig config, read_model_config(folder));
  const std::unique_ptr<Device> device = cpu::make_device(1);
  KV_ASSIGN(const Model model,
            has_weights(folder) ? load_model(*device, folder) : random_model(*device, config));

  Forward forward(model);
  KvCache warm(model);
  KV_TRY(prefill(forward, warm, std::span(prompt.tokens).first(kTileSlots)));
  KvCache cache(model);
  const double start = now();
  KV_TRY(prefill(forward, cache, prompt.tokens));
  fmt::print("{} tokens, {}\nprefill {:.3f} s\n", cache.position(), device->describe(),
             now() - start);
  Study study(forward, prompt.tokens, prompt.template_tokens, chat_prompts(chat, tokenizer), 1);
  return arguments.size() == 5 ? time_fit(cache, study, arguments[4])
                               : time_stages(cache, study, arguments[3]);
}

}  // namespace
}  // namespace kvkeep::compact

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  if (count != 5 && count != 6) {
    std::fputs("usage: compaction_bench MODEL_FOLDER TEXT_FILE TOKENS (POLICY | --fit DUMP)\n",
               stderr);
    return 2;
  }
  const kvkeep::Status status = kvkeep::compact::measure({arguments + 1, arguments + count});
  if (!status.ok()) fmt::print(stderr, "{}\n", status.error().message);
  return status.ok() ? 0 : 1;
}
