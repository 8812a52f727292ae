#include "tests/runtime/text/expected.h"

#include <map>

#include "runtime/json_value.h"
#include "tests/app/hub/test_model.h"

namespace kvkeep {
namespace {

std::filesystem::path data_folder() { return KVKEEP_SOURCE_DIR "/tests/runtime/text/data"; }

Message message_of(const JsonValue& json) {
  const std::string_view role = json["role"].text_view();
  return {role == "system" ? Role::kSystem : (role == "user" ? Role::kUser : Role::kAssistant),
          json["content"].text()};
}

}  // namespace

std::filesystem::path tokenizer_folder(const std::string& name) {
  return name == "real" ? test_model_folder(ModelParts::kTokenizer) : data_folder() / name;
}

const Tokenizer& tokenizer_named(const std::string& name) {
  static std::map<std::string, Tokenizer> loaded;
  if (!loaded.contains(name)) loaded.emplace(name, must(Tokenizer::load(tokenizer_folder(name))));
  return loaded.at(name);
}

std::vector<ExpectedCase> expected_cases(const char* file) {
  const JsonValue json = must(JsonValue::read(data_folder() / file));
  std::vector<ExpectedCase> cases;
  for (const JsonValue& fields : json["cases"].items()) {
    ExpectedCase& next = cases.emplace_back();
    next.tokenizer = fields["tokenizer"].text_or("");
    next.text = fields["text"].text_or("");
    next.family = fields["family"].text_or("");
    for (const JsonValue& id : fields["ids"].items()) next.ids.push_back(id.integer(0, INT32_MAX));
    for (const JsonValue& item : fields["messages"].items()) {
      next.messages.push_back(message_of(item));
    }
  }
  must(json.status());
  return cases;
}

std::string awkward_text(std::mt19937& random) {
  constexpr const char* kPieces[] = {" ",  "  ", "\n",    "\r\n", "\t",     "\u3000",     ":",
                                     "'s", "7",  "cache", "缓",   "\u0301", "\U0001F44D", "=="};
  std::string text;
  for (size_t count = random() % 6; count > 0; --count) {
    text += kPieces[random() % std::size(kPieces)];
  }
  return text;
}

}  // namespace kvkeep
