#include "app/sources/sources.h"

#include <sys/stat.h>

#include <algorithm>
#include <unordered_map>

#include "app/sources/ignore_rules.h"
#include "app/sources/labels.h"
#include "app/sources/secrets.h"
#include "app/sources/text_file.h"
#include "base/hash.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSecretReason = "may hold keys or credentials";

enum class Kind { kFile, kFolder, kLink, kSpecial };

struct Entry {
  std::string path;   // Canonical, but for a link's last part. A folder's ends with a slash.
  std::string label;  // Likewise.
  Kind kind;
};

Entry entry_of(const fs::directory_entry& found, std::string label) {
  std::error_code error;
  if (found.is_symlink(error)) return {found.path(), std::move(label), Kind::kLink};
  if (found.is_directory(error)) return {found.path() / "", std::move(label) + "/", Kind::kFolder};
  // A file whose kind can't be told will fail to open, with the cause.
  const bool is_file = found.is_regular_file(error) || error;
  return {found.path(), std::move(label), is_file ? Kind::kFile : Kind::kSpecial};
}

// The last part, with its slash if it has one.
std::string_view name_of(std::string_view path) {
  return path.substr(path.rfind('/', path.size() - 2) + 1);
}

// Whether `test` holds for the path, or for one of its folders with their slash.
template <class Test>
bool any_part(std::string_view path, const Test& test) {
  for (size_t end = 0; end < path.size();) {
    end = std::min(path.find('/', end), path.size() - 1) + 1;
    if (test(path.substr(0, end))) return true;
  }
  return false;
}

bool lies_among_secrets(std::string_view path) {
  return any_part(path, [](std::string_view part) { return is_secret_name(name_of(part)); });
}

Result<std::vector<Entry>> list(const Entry& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder.path, error), end; !error && it != end;
       it.increment(error)) {
    const std::string_view name = name_of(it->path().native());
    entries.push_back(entry_of(*it, folder.label + printable(name)));
  }
  if (error) return unreadable(error);
  std::ranges::sort(entries, {}, &Entry::path);
  return entries;
}

// --include or --exclude. A pattern with a slash inside may also start as the labels do.
class Patterns {
 public:
  static Result<Patterns> of(std::span<const std::string> patterns) {
    std::string all, with_slash;
    for (std::string pattern : patterns) {
      if (pattern.starts_with("./")) pattern.erase(0, 1);
      all += pattern + '\n';
      if (pattern.find('/', 1) < pattern.size() - 1) with_slash += pattern + '\n';
    }
    Patterns made;
    KV_ASSIGN(made.for_paths_, IgnoreRules::of(all));
    KV_ASSIGN(made.for_labels_, IgnoreRules::of(with_slash));
    made.given_ = !patterns.empty();
    return made;
  }

  bool given() const { return given_; }

  // The rules see a path's last part first, and so must be shown its folders one by one.
  bool match(std::string_view relative_path, std::string_view label) const {
    const auto matches = [](const IgnoreRules& rules, std::string_view path) {
      return any_part(path,
                      [&](std::string_view part) { return rules.ignores(std::string(part)); });
    };
    return given_ && (matches(for_paths_, relative_path) || matches(for_labels_, label));
  }

 private:
  IgnoreRules for_paths_, for_labels_;
  bool given_ = false;
};

class Collector {
 public:
  Collector(std::span<const Entry> roots, const SourceLimits& limits, const Progress& progress,
            const Patterns& include, const Patterns& exclude)
      : limits_(limits), progress_(progress), include_(include), exclude_(exclude) {
    for (const Entry& root : roots) root_visited_[root.path] = false;
  }

  Sources take_sources() { return std::move(sources_); }

  Status visit_root(const Entry& root) {
    root_length_ = root.path.size() - (root.kind == Kind::kFolder ? 0 : name_of(root.path).size());
    return visit(root, {});
  }

 private:
  // `rules` are those of the entry's folder. They don't apply to a root.
  Status visit(const Entry& entry, const IgnoreRules& rules) {
    // Links are never followed, so only a root can be met twice.
    const auto root = root_visited_.find(entry.path);
    const bool is_root = root != root_visited_.end();
    if (is_root && std::exchange(root->second, true)) return {};
    KV_TRY(progress_("reading", visited_++, 0));

    const std::string_view name = name_of(entry.path);
    if (name == ".git/" || name == ".git" || name == ".hg/" || name == ".svn/") {
      return skip(entry, "version control data");
    }
    if (is_root ? lies_among_secrets(entry.path) || is_secret_name(name_of(entry.label))
                : is_secret_name(name)) {
      return skip(entry, kSecretReason);
    }
    if (!is_root && rules.ignores(entry.path)) return skip(entry, "ignored by .gitignore");
    const std::string_view relative = std::string_view(entry.path).substr(root_length_);
    if (exclude_.match(relative, entry.label)) return skip(entry, "matches --exclude");
    if (entry.kind != Kind::kFolder && include_.given() && !include_.match(relative, entry.label)) {
      return skip(entry, "matches no --include");
    }
    sources_.stamps.push_back(stamp_of(entry.path));
    if (entry.kind == Kind::kFile) return visit_file(entry);
    if (entry.kind == Kind::kLink) return skip(entry, describe_link(entry));
    if (entry.kind == Kind::kSpecial) return skip(entry, "not a regular file");
    if (!is_root) return visit_folder(entry, rules);
    KV_ASSIGN(const IgnoreRules own_rules, IgnoreRules::above(entry.path));
    return visit_folder(entry, own_rules);
  }

  Status visit_folder(const Entry& folder, const IgnoreRules& outer_rules) {
    const Result<std::vector<Entry>> entries = list(folder);
    if (!entries.ok()) return skip(folder, entries.error().message);
    sources_.stamps.push_back(stamp_of(folder.path + ".gitignore"));
    KV_ASSIGN(const IgnoreRules rules, outer_rules.entering(folder.path));
    for (const Entry& entry : *entries) KV_TRY(visit(entry, rules));
    return {};
  }

  Status visit_file(const Entry& file) {
    Result<std::string> text = read_text(file.path, limits_.file_bytes);
    if (!text.ok()) return skip(file, text.error().message);
    if (holds_private_key(*text)) return skip(file, "holds a private key");
    total_bytes_ += std::ssize(*text);
    if (total_bytes_ > limits_.total_bytes) {
      return fail(ErrorCode::kExhausted, "the text passes the limit of {} bytes at {} (file {})",
                  limits_.total_bytes, file.label, sources_.files.size() + 1);
    }
    sources_.files.push_back({file.label, *std::move(text)});
    return {};
  }

  std::string_view describe_link(const Entry& link) const {
    std::error_code error;
    const fs::path target = fs::canonical(link.path, error);
    if (error == std::errc::too_many_symbolic_link_levels) return "link that loops";
    if (error) return "broken link";
    const std::string folder = target / "";
    if (link.path.starts_with(folder)) return "link that loops";
    bool inside = root_visited_.contains(target);
    for (size_t slash = 0; slash != folder.npos; slash = folder.find('/', slash + 1)) {
      inside = inside || root_visited_.contains(folder.substr(0, slash + 1));
    }
    return inside ? "link to another of the given paths"
                  : "link that leads outside the given paths";
  }

  Status skip(const Entry& entry, std::string_view reason) {
    sources_.skipped.push_back({entry.label, std::string(reason)});
    return {};
  }

  const SourceLimits& limits_;
  const Progress& progress_;
  const Patterns& include_;
  const Patterns& exclude_;
  size_t root_length_ = 0;  // What patterns don't see of a path.
  std::unordered_map<std::string, bool> root_visited_;
  Sources sources_;
  int64_t total_bytes_ = 0;
  int64_t visited_ = 0;
};

// A link that the user names is followed, and keeps its own name.
Result<std::vector<Entry>> find_roots(std::span<const fs::path> paths) {
  std::vector<fs::path> spelled;
  std::vector<fs::directory_entry> found;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    // A pipe that the shell passes, such as /dev/fd/63, has no canonical path.
    const fs::path real =
        fs::is_other(status) ? fs::absolute(path, error) : fs::canonical(path, error);
    if (!error) found.emplace_back(real, error);
    if (error) {
      const bool missing = error == std::errc::no_such_file_or_directory;
      return fail(missing ? ErrorCode::kNotFound : ErrorCode::kIo, "can't read '{}': {}",
                  printable(path.native()), error.message());
    }
    const fs::path normal = fs::absolute(path, error).lexically_normal();
    spelled.push_back(normal.has_filename() ? normal : normal.parent_path());
  }
  std::vector<std::string> labels = shortest_labels(spelled);
  std::vector<Entry> roots;
  for (size_t i = 0; i < found.size(); ++i) {
    roots.push_back(entry_of(found[i], std::move(labels[i])));
    if (roots.back().kind == Kind::kLink) roots.back().kind = Kind::kSpecial;
  }
  return roots;
}

Error nothing_usable(std::span<const fs::path> paths, std::span<const SkippedFile> skipped) {
  const std::string where = paths.size() == 1 ? printable(paths[0].native()) : "the given paths";
  if (skipped.empty())
    return fail(ErrorCode::kInvalid, "no text in {}: empty, with no files", where);
  return fail(ErrorCode::kInvalid, "no usable text in {}: skipped {} ({}){}", where,
              skipped.back().label, skipped.back().reason,
              skipped.size() > 1 ? fmt::format(" and {} more", skipped.size() - 1) : "");
}

}  // namespace

FileStamp stamp_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return {path};
  const int64_t state[] = {int64_t(status.st_ino), status.st_size,        status.st_mtim.tv_sec,
                           status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  return {path, checksum(std::as_bytes(std::span(state)))};
}

Result<Sources> collect_sources(std::span<const fs::path> paths, const SourceLimits& limits,
                                const Progress& progress, const SourceFilter& filter) {
  KV_ASSIGN(const std::vector<Entry> roots, find_roots(paths));
  KV_ASSIGN(const Patterns include, Patterns::of(filter.include));
  KV_ASSIGN(const Patterns exclude, Patterns::of(filter.exclude));
  Collector collector(roots, limits, progress, include, exclude);
  for (const Entry& root : roots) KV_TRY(collector.visit_root(root));
  Sources sources = collector.take_sources();
  // A link that was named may come to lead elsewhere.
  for (const fs::path& path : paths) {
    std::error_code unknown;
    if (fs::is_symlink(path, unknown))
      sources.stamps.push_back(stamp_of(fs::absolute(path, unknown)));
  }
  if (sources.files.empty()) return nothing_usable(paths, sources.skipped);
  return sources;
}

Result<Sources> accept_sources(std::vector<SourceFile> sent) {
  constexpr size_t kMaxLabelBytes = 4096;
  Sources sources;
  for (SourceFile& file : sent) {
    if (file.label.size() > kMaxLabelBytes) {
      return fail(ErrorCode::kInvalid, "a file's label is over {} bytes", kMaxLabelBytes);
    }
    const std::string label = printable(file.label);
    Result<std::string> text = as_text(std::move(file.text));
    if (lies_among_secrets(label)) {
      sources.skipped.push_back({label, std::string(kSecretReason)});
    } else if (!text.ok() || holds_private_key(*text)) {
      sources.skipped.push_back({label, text.ok() ? "holds a private key" : text.error().message});
    } else {
      sources.files.push_back({label, *std::move(text)});
    }
  }
  if (!sources.files.empty()) return sources;
  return nothing_usable(std::array{fs::path("what was sent")}, sources.skipped);
}

std::string render_sources(std::span<const SourceFile> files) {
  std::string text;
  for (const SourceFile& file : files) {
    if (!text.empty()) text += "\n\n";
    text += fmt::format("--- File: {} ---\n", file.label);
    text.append(file.text, 0, file.text.find_last_not_of('\n') + 1);
  }
  return text;
}

}  // namespace kvkeep
