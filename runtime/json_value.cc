#include "runtime/json_value.h"

#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "runtime/mapped_file.h"
#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

using simdjson::dom::element;
using Words = std::array<uintptr_t, 2>;

element element_at(Words place) { return std::bit_cast<element>(place); }
Words place_of(element value) { return std::bit_cast<Words>(value); }

// The path from `from` down to `target`, such as ".a[2]". Only an error needs one.
std::optional<std::string> path_to(Words target, element from) {
  if (place_of(from) == target) return "";
  if (simdjson::dom::object object; !from.get(object)) {
    for (const auto [key, value] : object) {
      if (const auto rest = path_to(target, value)) return fmt::format(".{}{}", key, *rest);
    }
  } else if (simdjson::dom::array list; !from.get(list)) {
    size_t index = 0;
    for (const element item : list) {
      if (const auto rest = path_to(target, item)) return fmt::format("[{}]{}", index, *rest);
      ++index;
    }
  }
  return std::nullopt;
}

// simdjson refuses a whole number beyond 64 bits, such as the 10^30 that transformers writes for
// "no limit". This gives each a fraction.
std::string with_huge_integers_as_floats(std::string_view text) {
  constexpr size_t kSafeDigits = 18;
  std::string result;
  bool in_string = false;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const size_t number_end = in_string ? at : text.find_first_not_of("-+.eE0123456789", at);
    end = std::max(number_end, at + (text[at] == '\\' ? 2 : 1));
    const std::string_view token = text.substr(at, end - at);
    result += token;
    if (token == "\"") in_string = !in_string;
    if (token.size() > kSafeDigits && token.find_first_of(".eE") == token.npos) result += ".0";
  }
  return result;
}

simdjson::error_code parse_into(simdjson::dom::document& document, std::string_view text) {
  if (text.empty()) return simdjson::EMPTY;
  simdjson::dom::parser parser;
  return parser.parse_into_document(document, text.data(), text.size()).error();
}

}  // namespace

struct JsonValue::Document {
  simdjson::dom::document tree;
  ErrorCode code;
  Status status;
};

Result<JsonValue> JsonValue::parse(std::string_view text, ErrorCode code, size_t max_bytes) {
  if (text.size() > max_bytes) return fail(code, "the JSON is over {} MiB", max_bytes >> 20);
  text = without_byte_order_mark(text);
  const auto document = std::make_shared<Document>();
  document->code = code;
  simdjson::error_code error = parse_into(document->tree, text);
  if (error == simdjson::NUMBER_ERROR) {
    error = parse_into(document->tree, with_huge_integers_as_floats(text));
  }
  if (error == simdjson::NUMBER_ERROR) {
    return fail(code, "not valid JSON: a number is malformed or too large");
  }
  if (error) return fail(code, "cut off or not valid JSON: {}", simdjson::error_message(error));
  if (!document->tree.root().is_object()) return fail(code, "not a JSON object");
  return JsonValue(document, place_of(document->tree.root()));
}

Result<JsonValue> JsonValue::read(const std::filesystem::path& path, ErrorCode code,
                                  size_t max_bytes) {
  KV_ASSIGN(const MappedFile file, map_file(path));
  Result<JsonValue> value = parse(file.text(), code, max_bytes);
  if (!value.ok()) return value.error().within(path.string());
  return value;
}

Status JsonValue::status() const { return document_->status; }

bool JsonValue::present() const { return missing_.empty() && !element_at(place_).is_null(); }

bool JsonValue::is_list() const { return missing_.empty() && element_at(place_).is_array(); }

bool JsonValue::is_text() const { return missing_.empty() && element_at(place_).is_string(); }

void JsonValue::report(Error error) const {
  if (document_->status.ok()) document_->status = std::move(error);
}

void JsonValue::reject(std::string_view wanted) const {
  if (!document_->status.ok()) return;
  const std::string path = path_to(place_, document_->tree.root()).value() + missing_;
  const std::string name = json_quoted(path.empty() ? path : path.substr(1));
  report(present() ? fail(document_->code, "{} must be {}", name, wanted)
                   : fail(document_->code, "{} is missing", name));
}

JsonValue JsonValue::operator[](std::string_view key) const {
  std::optional<element> found;
  if (simdjson::dom::object object; present() && !element_at(place_).get(object)) {
    for (const auto member : object) {
      if (member.key == key) found = member.value;
    }
  } else if (present()) {
    reject("an object");
  }
  if (found) return {document_, place_of(*found)};
  return {document_, place_, fmt::format("{}.{}", missing_, key)};
}

void JsonValue::for_each_member(
    const std::function<void(std::string_view, const JsonValue&)>& visit) const {
  if (!present()) return;
  simdjson::dom::object object;
  if (element_at(place_).get(object)) return reject("an object");
  JsonValue child = *this;
  for (const auto [key, value] : object) {
    if (!document_->status.ok()) return;
    child.place_ = place_of(value);
    visit(key, child);
  }
}

void JsonValue::for_each_item(const std::function<void(const JsonValue&)>& visit) const {
  if (!present()) return;
  simdjson::dom::array list;
  if (element_at(place_).get(list)) return reject("a list");
  JsonValue child = *this;
  for (const element item : list) {
    if (!document_->status.ok()) return;
    child.place_ = place_of(item);
    visit(child);
  }
}

std::vector<std::string> JsonValue::keys() const {
  std::vector<std::string> keys;
  for_each_member([&](std::string_view key, const JsonValue&) { keys.emplace_back(key); });
  return keys;
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> items;
  if (is_list()) items.reserve(element_at(place_).get_array().value_unsafe().size());
  for_each_item([&](const JsonValue& item) { items.push_back(item); });
  return items;
}

int64_t JsonValue::integer(int64_t least, int64_t most) const {
  int64_t value = 0;
  if (present() && !element_at(place_).get(value) && value >= least && value <= most) return value;
  reject(fmt::format("a whole number from {} to {}", least, most));
  return least;
}

std::vector<int64_t> JsonValue::integers(int64_t least, int64_t most) const {
  if (!is_list()) reject(fmt::format("a list of whole numbers from {} to {}", least, most));
  std::vector<int64_t> values;
  for_each_item([&](const JsonValue& item) { values.push_back(item.integer(least, most)); });
  return values;
}

double JsonValue::number(double least, double most) const {
  double value = 0;
  if (present() && !element_at(place_).get(value) && value >= least && value <= most) return value;
  reject(fmt::format("a number from {} to {}", least, most));
  return least;
}

std::string_view JsonValue::text_view() const {
  if (is_text()) return element_at(place_).get_string().value_unsafe();
  reject("a string");
  return "";
}

bool JsonValue::flag_or(bool fallback) const {
  if (bool value = false; present() && !element_at(place_).get(value)) return value;
  if (present()) reject("true or false");
  return fallback;
}

std::string JsonValue::json() const {
  return present() ? simdjson::minify(element_at(place_)) : "null";
}

}  // namespace kvkeep
