#include "runtime/text/chat_format.h"

#include <algorithm>
#include <string>

#include "base/hash.h"
#include "runtime/json_value.h"
#include "runtime/mapped_file.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

constexpr TurnMarkup kChatMl = {
    .role_open = "<|im_start|>", .after_role = "\n", .turn_end = "<|im_end|>", .after_turn = "\n"};

constexpr TurnMarkup kLlama = {.start = "<|begin_of_text|>",
                               .role_open = "<|start_header_id|>",
                               .role_close = "<|end_header_id|>",
                               .after_role = "\n\n",
                               .turn_end = "<|eot_id|>",
                               .trims_content = true};

constexpr ChatFormat kFormats[] = {
    {.family = "SmolLM2",
     .markup = kChatMl,
     .default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face",
     .fingerprints = {"872be49dbb638044"}},
    {.family = "Qwen2",
     .markup = kChatMl,
     .default_system = "You are a helpful assistant.",
     .fingerprints = {"793202280c0910ab"}},
    {.family = "Qwen2.5",
     .markup = kChatMl,
     .default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
     .fingerprints = {"a18cc698dd45623e", "907045448bf38e25"}},
    {.family = "Qwen3",
     .markup = kChatMl,
     .thinks = true,
     .fingerprints = {"2df317a15cbc983d", "edcd73b0e30a780c"}},
    {.family = "Qwen3-Instruct-2507", .markup = kChatMl, .fingerprints = {"aa39eed4cbfdd57a"}},
    {.family = "Llama-3", .markup = kLlama, .fingerprints = {"ba03a121d097859c"}},
    {.family = "Llama-3.1",
     .markup = kLlama,
     .system_preamble = "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n",
     .fingerprints = {"99799a835a31e1d3"}},
    {.family = "Llama-3.2",
     .markup = kLlama,
     .system_preamble = "Cutting Knowledge Date: December 2023\nToday Date: %d %b %Y\n\n",
     .fingerprints = {"0cac23ffd2b33ff7"}},
};

// The start of the template's SHA-256, blind to what Jinja is blind to: the kind of line end, one
// line end at the very end, and whether a string spells a newline or holds it.
std::string fingerprint_of(std::string_view source) {
  std::string plain;
  for (const char character : source) {
    if (character == 'n' && plain.ends_with('\\')) {
      plain.back() = '\n';
    } else if (character != '\r') {
      plain += character;
    }
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return to_hex(Sha256().add(plain).finish()).substr(0, 16);
}

// Empty if the model has none.
Result<std::string> read_template(const std::filesystem::path& model_folder) {
  constexpr size_t kMaxBytes = 1 << 20;  // A longer one will match no fingerprint either way.
  const auto jinja = map_file(model_folder / "chat_template.jinja");
  if (jinja.ok()) return std::string(without_byte_order_mark(jinja->text()).substr(0, kMaxBytes));
  if (jinja.error().code != ErrorCode::kNotFound) return jinja.error();

  const auto config = JsonValue::read(model_folder / "tokenizer_config.json", ErrorCode::kDamaged);
  if (!config.ok() && config.error().code == ErrorCode::kNotFound) return "";
  KV_TRY(config);
  const JsonValue source = (*config)["chat_template"];
  if (!source.present()) return "";
  // A list of named templates will match no fingerprint.
  return source.is_text() ? source.text() : source.json();
}

}  // namespace

std::span<const ChatFormat> known_chat_formats() { return kFormats; }

Result<const ChatFormat*> recognise_chat_format(const std::filesystem::path& model_folder) {
  KV_ASSIGN(const std::string source, read_template(model_folder));
  if (source.empty()) {
    return fail(ErrorCode::kUnsupported, "{} has no chat template; use an instruct model",
                model_folder.string());
  }
  const std::string fingerprint = fingerprint_of(source);
  std::string families;
  for (const ChatFormat& format : kFormats) {
    if (std::ranges::count(format.fingerprints, fingerprint) != 0) return &format;
    families += fmt::format("{}{}", families.empty() ? "" : ", ", format.family);
  }
  return fail(ErrorCode::kUnsupported,
              "{}: unsupported chat template (fingerprint {}); the known ones are those of {}",
              model_folder.string(), fingerprint, families);
}

}  // namespace kvkeep
