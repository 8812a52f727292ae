// Which policy a context gets under a certificate. `compress`, `ask` and `serve` all come here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "app/chat.h"
#include "app/engine.h"
#include "base/progress.h"
#include "certify/certificate.h"
#include "certify/monitor.h"
#include "compress/context.h"
#include "runtime/text/chat_template.h"

namespace kvkeep {

struct Enforcement {
  std::optional<Certificate> certificate;
  std::filesystem::path store_folder;  // Where revocations and copies of certificates are kept.
  // A server's own, in place of the record, so that a revocation holds if the disk refused it.
  std::optional<Monitor> monitor;
  Decoding decoding;
};

// `certificate` may be empty, and an empty `store` is the default one.
Result<Enforcement> make_enforcement(const std::filesystem::path& certificate,
                                     const std::filesystem::path& store);

struct Ruling {
  std::string policy;
  std::string certificate;  // The id of the one that vouches for the policy, or empty.
  std::string reason;       // Why a certificate gives the full cache, or empty.
  int answer_tokens = 0;    // The most that the certificate vouches for, or 0.
};

// This engine and model, as a certificate names them. With `context_ids`, that context too.
Result<Scope> current_scope(const Engine& engine, const Chat& chat,
                            std::span<const int32_t> context_ids = {});

// The ruling of the enforcement's certificate, which must be there, on a context of these tokens.
Result<Ruling> rule(const Enforcement& enforcement, const Engine& engine, const Chat& chat,
                    std::span<const int32_t> ids);

// Copies the certificate into the store's folder, for contexts that name it by its id.
Status keep_certificate(const Enforcement& enforcement);

// The refusal of a context in chunks.
Error beyond_certificates(const std::string& name);

// A stored context's tokens, ready to be prefilled again.
Result<ContextPrompt> stored_prompt(Store& store, const std::string& name, const Chat& chat);

// What a stored context is to be answered from. With no certificate given, the one that it was
// compressed under rules, if there is one.
Result<Ruling> rule_on(const Enforcement& enforcement, Store& store, const Engine& engine,
                       const Chat& chat, const ContextSummary& stored);

bool is_stored_under(const Ruling& ruling, const ContextSummary& stored);

// The context's cache under a ruling. Unless it is stored so, it is rebuilt from the context's
// tokens, in memory: the store is never written.
Result<KvCache> load_under(const Ruling& ruling, Store& store, const Engine& engine,
                           const Chat& chat, const ContextSummary& stored, int threads,
                           const Progress& progress);

// The limit on an answer's tokens: `wanted`, or if that is 0 the certified or the usual one.
int answer_limit(const Ruling& ruling, int wanted);

}  // namespace kvkeep
