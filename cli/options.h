// What a command takes on the command line, as plain data. Only parser.cc knows the parser.
#pragma once

#include <charconv>
#include <deque>
#include <filesystem>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/result.h"

namespace kvkeep::cli {

struct Option {
  // Receives each value as it was typed. An error is wrong usage.
  using Take = std::function<Status(const std::string& value)>;

  std::string name;         // "--threads", or "NAME" for a positional argument.
  std::string placeholder;  // "N", as in "--threads N". An option with none takes no value.
  std::string help;
  Take take;
  std::string default_text;
  bool required = false;
  bool repeats = false;
  std::string excludes;  // Earlier options that can't be given with this one, between spaces.
};

// Each call declares one option, which is written to `value` while the command line is parsed.
// What `value` holds now is its default. A positional argument starts out as required.
class Options {
 public:
  Option& custom(std::string name, std::string placeholder, std::string help, Option::Take take);
  Option& flag(std::string name, std::string help, bool* value);

  // These refuse an empty value, which usually comes from an unset shell variable.
  Option& text(std::string name, std::string placeholder, std::string help, std::string* value);
  Option& path(std::string name, std::string placeholder, std::string help,
               std::filesystem::path* value);
  Option& texts(std::string name, std::string placeholder, std::string help,
                std::vector<std::string>* values);
  Option& paths(std::string name, std::string help, std::vector<std::filesystem::path>* values);

  template <class T>
  Option& number(const std::string& name, const std::string& help, T* value,
                 std::type_identity_t<T> min, std::type_identity_t<T> max) {
    Option& option = custom(name, "N", help, [=](const std::string& typed) -> Status {
      const char* end = typed.data() + typed.size();
      const auto parsed = std::from_chars(typed.data(), end, *value);
      if (parsed.ec == std::errc() && parsed.ptr == end && *value >= min && *value <= max) {
        return {};
      }
      return fail(ErrorCode::kInvalid, "'{}' is not a {}number from {} to {}", typed,
                  std::is_integral_v<T> ? "whole " : "", min, max);
    });
    if (*value >= min) option.default_text = fmt::format("{}", *value);
    return option;
  }

  const std::deque<Option>& all() const { return options_; }

 private:
  std::deque<Option> options_;
};

}  // namespace kvkeep::cli
