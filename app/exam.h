// What `eval` and `certify` both start from: a model, a data set and a scorer.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "app/chat.h"
#include "app/engine.h"
#include "base/progress.h"
#include "certify/data_set.h"
#include "certify/scorer.h"
#include "certify/subject.h"

namespace kvkeep {

struct ExamRequest {
  std::string model;
  std::filesystem::path data;
  std::vector<std::string> policies;
  std::string scorer;  // With neither, the one that the data's layout calls for.
  std::string scorer_command;
  int scorer_seconds = kDefaultScorerSeconds;
  int max_tokens = kDefaultAnswerTokens;
  int limit = 0;  // The first so many documents, or questions of a named context; 0 is all.
  DeviceChoice device;
};

struct Exam {
  std::vector<Document> documents;
  Scorer scorer;
};

// Needs no model, so that a fault in the file shows at once.
Result<Exam> read_exam(const ExamRequest& request, const DataOptions& options);

struct ChatEngine {
  Engine engine;
  Chat chat;
  std::string name;
};

Result<ChatEngine> load_chat_engine(const ExamRequest& request, const Progress& progress);

// `engine` outlives the result.
Subject make_subject(const Engine& engine, const Chat& chat, int max_tokens, int threads);

// Each document as `compress` would read it from one file, and its questions as `ask` puts them.
// Errors name `file`.
Result<std::vector<Prompt>> encode_documents(const Subject& subject,
                                             std::span<const Document> documents,
                                             const std::filesystem::path& file);

}  // namespace kvkeep
