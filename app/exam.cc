#include "app/exam.h"

#include "app/sources/sources.h"

namespace kvkeep {
namespace {

Result<Prompt> encode_document(const Subject& subject, const Document& document) {
  const SourceFile file{"document.txt", document.context};
  Result<ContextPrompt> context = subject.format.encode_context(render_sources({&file, 1}));
  if (context.ok()) return encode_questions(subject, *std::move(context), document);
  return context.error().within(fmt::format("line {}", document.questions.front().line));
}

}  // namespace

Result<Exam> read_exam(const ExamRequest& request, const DataOptions& options) {
  KV_ASSIGN(DataSet data, read_data_set(request.data, options));
  const auto cut = [&](auto& list) {
    if (request.limit > 0 && request.limit < std::ssize(list)) list.resize(request.limit);
  };
  options.questions_only ? cut(data.documents.front().questions) : cut(data.documents);
  Scorer scorer = command_scorer(request.scorer_command, request.scorer_seconds);
  if (request.scorer_command.empty()) {
    KV_ASSIGN(scorer, named_scorer(request.scorer.empty() ? data.usual_scorer : request.scorer));
  }
  const Status answered = check_references(data, scorer);
  if (!answered.ok()) return answered.error().within(request.data.string());
  return Exam{std::move(data.documents), std::move(scorer)};
}

Result<ChatEngine> load_chat_engine(const ExamRequest& request, const Progress& progress) {
  KV_ASSIGN(OpenDevice device, open_device(request.device));
  KV_ASSIGN(const ModelFiles files, find_model({.model = request.model}, progress));
  KV_ASSIGN(Chat chat, load_chat(files));
  KV_ASSIGN(Engine engine, Engine::load(std::move(device), files.location.folder));
  return ChatEngine{std::move(engine), std::move(chat), files.location.model};
}

Subject make_subject(const Engine& engine, const Chat& chat, int max_tokens, int threads) {
  return {&engine.forward(), chat.tokenizer, chat.format, chat.stop_ids, max_tokens, threads};
}

Result<std::vector<Prompt>> encode_documents(const Subject& subject,
                                             std::span<const Document> documents,
                                             const std::filesystem::path& file) {
  std::vector<Prompt> prompts;
  for (const Document& document : documents) {
    Result<Prompt> prompt = encode_document(subject, document);
    if (!prompt.ok()) return prompt.error().within(file.string());
    prompts.push_back(*std::move(prompt));
  }
  return prompts;
}

}  // namespace kvkeep
