#include "tests/fuzz/targets.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvkeep {
namespace {

constexpr std::string_view kMark = "\n--part--\n";

}  // namespace

Status run_fuzz_target(const FuzzTarget& target, std::string_view input) {
  Status status = target.run(input);
  if (status.ok()) return status;
  const std::string& message = status.error().message;
  if (message.empty() || std::ranges::any_of(message, [](uint8_t byte) { return byte < ' '; })) {
    check_failed(fmt::format("not one line: {}", message).c_str(), __FILE__, __LINE__);
  }
  return status;
}

std::filesystem::path rewrite(const ScratchFolder& folder, std::string_view name,
                              std::string_view bytes) {
  std::filesystem::remove(folder.path() / name);
  return folder.write(name, bytes);
}

std::string join_parts(const std::vector<std::string>& parts) {
  return fmt::format("{}", fmt::join(parts, kMark));
}

std::vector<std::string_view> split_parts(std::string_view input, size_t least) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = input.find(kMark)) != input.npos;) {
    parts.push_back(input.substr(0, end));
    input.remove_prefix(end + kMark.size());
  }
  parts.push_back(input);
  parts.resize(std::max(parts.size(), least));
  return parts;
}

}  // namespace kvkeep
