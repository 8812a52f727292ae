#include "app/compress_plan.h"

#include <algorithm>

#include "app/chunking.h"
#include "app/probe_questions.h"

namespace kvkeep {
namespace {

constexpr int kLogitRowsInFlight = 64;
// The program, its libraries and the tokenizer's tables.
constexpr uint64_t kProcessBytes = 50'000'000;
// A batch of blocks on its way to the store, and the store's own buffers.
constexpr uint64_t kStoringBytes = 48 << 20;

// A smaller window has no room for chunks and their calibration.
constexpr int kMinChunkingWindow = 2048;
constexpr int kChunksInWindow = 8;
constexpr int kMaxChunkTokens = 2048;
constexpr size_t kChunkQuestions = 4;

Result<Passage> make_passage(const CompressPlan& plan, std::span<const SourceFile> files,
                             std::vector<int32_t> ids) {
  Passage passage{std::move(ids)};
  for (const SourceFile& file : files) passage.files.push_back(file.label);
  for (const std::string& question : probe_questions(files)) {
    KV_ASSIGN(std::vector<int32_t> asked, plan.chat.format.encode_question(question));
    asked.insert(asked.begin(), plan.frame.question_lead.begin(), plan.frame.question_lead.end());
    if (std::ssize(passage.ids) + std::ssize(asked) < plan.model.config.window) {
      passage.questions.push_back(std::move(asked));
    }
  }
  return passage;
}

// There are many chunks to average over, so each needs fewer questions.
void thin_out(std::vector<std::vector<int32_t>>& questions) {
  if (questions.size() <= kChunkQuestions) return;
  for (size_t i = 1; i < kChunkQuestions; ++i) {
    std::swap(questions[i], questions[(questions.size() - 1) * i / (kChunkQuestions - 1)]);
  }
  questions.resize(kChunkQuestions);
}

Status plan_chunks(CompressPlan& plan, std::span<const SourceFile> files, size_t tokens) {
  const int window = plan.model.config.window;
  if (window < kMinChunkingWindow) {
    return fail(ErrorCode::kInvalid,
                "the context has {} tokens, but the model's window is {}, with {} of those kept "
                "for a question, and chunks need a window of {}",
                tokens, window, kQuestionRoomTokens, kMinChunkingWindow);
  }
  // Chunks repeat their files' labels, which can't double the count.
  if (tokens > kMaxPosition / 2) {
    return fail(ErrorCode::kExhausted, "the context has {} tokens, and the limit is {}", tokens,
                kMaxPosition / 2);
  }
  const auto count_tokens = [&](std::string_view text) -> Result<int> {
    KV_ASSIGN(const std::vector<int32_t> ids, plan.chat.tokenizer.encode(text));
    return static_cast<int>(ids.size());
  };
  KV_ASSIGN(plan.frame, chunk_frame(plan.chat));
  KV_ASSIGN(
      const std::vector<TextChunk> chunks,
      cut_into_chunks(files, std::min(kMaxChunkTokens, window / kChunksInWindow), count_tokens));
  for (const TextChunk& chunk : chunks) {
    const std::string& text = plan.chunk_texts.emplace_back(render_sources(chunk));
    KV_ASSIGN(std::vector<int32_t> ids, encode_chunk(plan.chat, plan.frame, text));
    KV_ASSIGN(plan.passages.emplace_back(), make_passage(plan, chunk, std::move(ids)));
    thin_out(plan.passages.back().questions);
  }
  plan.report.context.chunks = static_cast<int>(chunks.size());
  return {};
}

uint64_t predict_peak_memory(const ModelConfig& config, const Goal& goal, const Passage& passage) {
  const uint64_t pass_bytes = working_bytes(config, kCpuChunkTokens);
  const uint64_t full_bytes = full_cache_bytes(config, static_cast<int>(passage.ids.size()));
  const uint64_t prefill_bytes = kProcessBytes + weight_bytes(config) + pass_bytes + full_bytes;
  if (goal.policy == "full") return prefill_bytes + std::min(kStoringBytes, 2 * full_bytes);
  // Measuring `kl` takes a batch of its own, a distribution for each token of the answers, and the
  // logits that are being compared with those. It comes after calibration.
  const uint64_t rows = passage.questions.size() * kProbeAnswerTokens + kLogitRowsInFlight;
  const uint64_t measuring_bytes = pass_bytes + rows * config.vocabulary * sizeof(float);
  const uint64_t calibration_bytes =
      goal.calibration_bytes(config, static_cast<int>(passage.ids.size()));
  // A choice keeps its candidates beside the full cache: the largest that is likely is at 4 bits.
  return prefill_bytes + std::max(measuring_bytes, calibration_bytes) +
         (goal.chooses() ? full_bytes / 3 : 0);
}

Status predict_sizes(CompressPlan& plan, const Goal& goal) {
  const ModelConfig& config = plan.model.config;
  ContextSummary& context = plan.report.context;
  context.tokens = static_cast<int>(plan.frame.opening.size());
  context.bytes = context.full_bytes = full_cache_bytes(config, context.tokens);
  for (const Passage& passage : plan.passages) {
    const int tokens = static_cast<int>(passage.ids.size());
    KV_ASSIGN(const size_t bytes, goal.predict_bytes(config, tokens));
    context.tokens += tokens;
    context.bytes += bytes;
    context.full_bytes += full_cache_bytes(config, tokens);
    plan.report.peak_memory_bytes =
        std::max(plan.report.peak_memory_bytes, predict_peak_memory(config, goal, passage));
  }
  return {};
}

}  // namespace

Result<CompressPlan> make_plan(const CompressRequest& request, const Progress& progress) {
  KV_TRY(check_context_name(request.name));
  KV_ASSIGN(Sources sources, request.sent
                                 ? *request.sent
                                 : collect_sources(request.paths, {}, progress, request.filter));
  KV_ASSIGN(ModelFiles model,
            find_model({request.model, request.revision, ModelParts::kTokenizer}, progress));
  KV_ASSIGN(Chat chat, load_chat(model));
  KV_ASSIGN(ContextPrompt prompt, chat.format.encode_context(render_sources(sources.files)));

  CompressReport report{.context = {.name = request.name,
                                    .policy = request.goal.policy,
                                    .model = model_reference(model.location),
                                    .files = static_cast<int>(sources.files.size())},
                        .skipped = std::move(sources.skipped)};
  for (const SourceFile& file : sources.files) report.files.push_back(file.label);
  CompressPlan plan{std::move(model), std::move(chat),
                    describe_origin(request.paths, request.filter, sources), std::move(report),
                    prompt.template_tokens};
  if (std::ssize(prompt.tokens) + kQuestionRoomTokens <= plan.model.config.window) {
    KV_ASSIGN(plan.passages.emplace_back(),
              make_passage(plan, sources.files, std::move(prompt.tokens)));
  } else {
    if (request.enforcement.certificate) return beyond_certificates(request.name);
    KV_TRY(plan_chunks(plan, sources.files, prompt.tokens.size()));
  }
  KV_TRY(predict_sizes(plan, request.goal));
  return plan;
}

}  // namespace kvkeep
