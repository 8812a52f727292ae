#include "app/sources/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/text/unicode.h"

namespace kvkeep {
namespace {

Error last_error() { return unreadable({errno, std::generic_category()}); }

// Appends to `bytes` until it has `size` of them, or the file ends.
Status read_up_to(int descriptor, size_t size, std::string& bytes) {
  size_t filled = bytes.size();
  bytes.resize(size);
  while (filled < size) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, &bytes[filled], size - filled));
    if (count < 0) return last_error();
    if (count == 0) break;
    filled += count;
  }
  bytes.resize(filled);
  return {};
}

Status check_not_binary(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    return fail(ErrorCode::kInvalid, "not UTF-8 (UTF-32)");
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return fail(ErrorCode::kInvalid, "not UTF-8 (UTF-16)");
  }
  if (bytes.find('\0') != bytes.npos) return fail(ErrorCode::kInvalid, "binary");
  return {};
}

Result<std::string> read_open_file(int descriptor, int64_t max_bytes) {
  constexpr int64_t kFirstBytes = 16 << 10;
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return last_error();
  std::string bytes;
  KV_TRY(read_up_to(descriptor, std::min<int64_t>(status.st_size, kFirstBytes), bytes));
  KV_TRY(check_not_binary(bytes));
  if (status.st_size > max_bytes) {
    return fail(ErrorCode::kInvalid, "over the limit of {} bytes for a file", max_bytes);
  }
  KV_TRY(read_up_to(descriptor, status.st_size, bytes));
  KV_TRY(check_not_binary(bytes));
  return bytes;
}

void use_line_feeds(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == text.npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    const bool is_return = text[at] == '\r';
    if (!is_return || text[at + 1] != '\n') text[kept++] = is_return ? '\n' : text[at];
  }
  text.resize(kept);
}

}  // namespace

Error unreadable(std::error_code cause) {
  return fail(ErrorCode::kIo, "unreadable ({})", cause.message());
}

Result<std::string> read_unless_binary(const std::string& path, int64_t max_bytes) {
  // O_NONBLOCK: the file may have become a FIFO since it was listed.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return last_error();
  Result<std::string> bytes = read_open_file(descriptor, max_bytes);
  close(descriptor);
  return bytes;
}

Result<std::string> read_text(const std::string& path, int64_t max_bytes) {
  KV_ASSIGN(std::string bytes, read_unless_binary(path, max_bytes));
  return as_text(std::move(bytes));
}

Result<std::string> as_text(std::string text) {
  KV_TRY(check_not_binary(text));
  if (!is_utf8(text)) return fail(ErrorCode::kInvalid, "not UTF-8");
  text.erase(0, text.size() - without_byte_order_mark(text).size());
  if (trim_start(text).empty()) return fail(ErrorCode::kInvalid, "empty");
  use_line_feeds(text);
  return text;
}

}  // namespace kvkeep
