#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace kvkeep {

// A document can take about 30 times its size in memory.
inline constexpr size_t kMaxJsonBytes = size_t{16} << 20;

// A value in a JSON document that is not trusted. Reading never throws: a value that is absent, of
// the wrong type or out of range yields a harmless default, and status() names the first such.
// Null counts as absent. Copies, and the values inside, share the document and its status.
class JsonValue {
 public:
  // Fails with `code` unless the text is a JSON object of at most `max_bytes`; status() uses the
  // same code.
  static Result<JsonValue> parse(std::string_view text, ErrorCode code,
                                 size_t max_bytes = kMaxJsonBytes);
  // The same for a file, which errors name.
  static Result<JsonValue> read(const std::filesystem::path& path,
                                ErrorCode code = ErrorCode::kInvalid,
                                size_t max_bytes = kMaxJsonBytes);

  Status status() const;

  bool present() const;
  bool is_list() const;
  bool is_text() const;

  // These are absent or empty if this value is absent. Of two members with one key, the last
  // counts. A look-up passes over all members, so walk a large object with for_each_member().
  JsonValue operator[](std::string_view key) const;
  std::vector<std::string> keys() const;
  std::vector<JsonValue> items() const;

  // In the document's order, and without allocating. They stop once status() is an error.
  void for_each_member(const std::function<void(std::string_view, const JsonValue&)>& visit) const;
  void for_each_item(const std::function<void(const JsonValue&)>& visit) const;

  // Required values. The bounds are inclusive.
  int64_t integer(int64_t least, int64_t most) const;
  std::vector<int64_t> integers(int64_t least, int64_t most) const;
  double number(double least, double most) const;
  std::string text() const { return std::string(text_view()); }
  std::string_view text_view() const;  // Lives as long as the document, as keys do.

  // Optional values.
  int64_t integer_or(int64_t fallback, int64_t least, int64_t most) const {
    return present() ? integer(least, most) : fallback;
  }
  double number_or(double fallback, double least, double most) const {
    return present() ? number(least, most) : fallback;
  }
  std::string text_or(std::string_view fallback) const {
    return present() ? text() : std::string(fallback);
  }
  bool flag_or(bool fallback) const;

  // This value as JSON, on one line.
  std::string json() const;

  // Makes `error` the status, unless that is an error already.
  void report(Error error) const;

 private:
  struct Document;
  using Place = std::array<uintptr_t, 2>;  // A simdjson element, without its heavy header.

  JsonValue(std::shared_ptr<Document> document, Place place, std::string missing = "")
      : document_(std::move(document)), place_(place), missing_(std::move(missing)) {}

  void reject(std::string_view wanted) const;

  std::shared_ptr<Document> document_;
  Place place_;          // Of this value, or else of the nearest one above it that exists.
  std::string missing_;  // The path from there, such as ".a.b". Empty if this value exists.
};

// The text in double quotes, as JSON has it: on one line, and with bytes that aren't UTF-8
// replaced.
std::string json_quoted(std::string_view text);

}  // namespace kvkeep
