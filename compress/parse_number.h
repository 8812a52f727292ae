#pragma once

#include <charconv>
#include <string_view>

namespace kvkeep {

// Sets `number` if `option` is `key`, such as "keep=", and a number within the bounds.
template <class Number>
bool parse_number(std::string_view option, std::string_view key, int least, int most,
                  Number& number) {
  if (!option.starts_with(key)) return false;
  const char* end = option.data() + option.size();
  const auto [stop, error] = std::from_chars(option.data() + key.size(), end, number);
  return error == std::errc() && stop == end && number >= least && number <= most;
}

}  // namespace kvkeep
