// The text that `compress` reads from files and folders. docs/contexts.md gives the rules.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/result.h"

namespace kvkeep {

// A label is a relative path that starts at the last part of the path that was given, such as
// "docs/guide.md". It is one line of valid UTF-8, safe to print.
struct SourceFile {
  std::string label;
  std::string text;  // Valid UTF-8, with no byte order mark and with LF line ends.
};

struct SkippedFile {
  std::string label;   // A folder's ends with a slash.
  std::string reason;  // A few words, such as "binary".
};

// It changes when the file is written or replaced, or when a folder's list of entries does.
struct FileStamp {
  std::string path;
  uint64_t state = 0;  // 0 if there is no such file.
};

FileStamp stamp_of(const std::string& path);

struct Sources {
  std::vector<SourceFile> files;  // In the order given; within a folder, by name. Never empty.
  std::vector<SkippedFile> skipped;
  std::vector<FileStamp> stamps;  // Of each file and folder that was opened, from just before.
};

// Patterns, as in a .gitignore in each given folder.
struct SourceFilter {
  std::vector<std::string> include;  // If there are any, a file must match one.
  std::vector<std::string> exclude;
};

struct SourceLimits {
  int64_t file_bytes = int64_t{16} << 20;    // A larger file is skipped.
  int64_t total_bytes = int64_t{256} << 20;  // More text than this is kExhausted, at once.
};

// Only reads. A missing path is kNotFound, and no usable file is kInvalid. `progress` counts files
// in the stage "reading", with a total of 0 since that isn't known.
Result<Sources> collect_sources(std::span<const std::filesystem::path> paths,
                                const SourceLimits& limits = {},
                                const Progress& progress = no_progress,
                                const SourceFilter& filter = {});

// The same rules for files that were sent. Their labels are never opened.
Result<Sources> accept_sources(std::vector<SourceFile> sent);

// One text, in which each file stands under its label.
std::string render_sources(std::span<const SourceFile> files);

}  // namespace kvkeep
