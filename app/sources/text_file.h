// Reads one regular file. An error's message is the few words that say why it can't be used.
#pragma once

#include <cstdint>
#include <string>
#include <system_error>

#include "base/result.h"

namespace kvkeep {

Error unreadable(std::error_code cause);

// The file's bytes. Only the start of a binary file is read.
Result<std::string> read_unless_binary(const std::string& path, int64_t max_bytes);

// Its text: UTF-8 that is not blank, with no byte order mark and with LF line ends.
Result<std::string> read_text(const std::string& path, int64_t max_bytes);

// The same of bytes that came from elsewhere.
Result<std::string> as_text(std::string text);

}  // namespace kvkeep
