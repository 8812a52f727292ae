#include "app/sources/sources.h"

#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <future>
#include <map>

#include "tests/base/result_testing.h"
#include "tests/base/scratch_folder.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Labels = std::vector<std::string>;
using Reasons = std::map<std::string, std::string>;

class SourcesTest : public testing::Test {
 protected:
  void write(const Labels& names) {
    for (const std::string& name : names) scratch_.write(name, "text\n");
  }

  Result<Sources> collect(const Labels& names, const SourceLimits& limits = {}) {
    std::vector<fs::path> paths;
    for (const std::string& name : names) paths.push_back(root_ / name);
    return collect_sources(paths, limits);
  }

  // Of the files that were read, without the .gitignore files.
  Labels labels(const Labels& names) {
    Labels labels;
    for (const SourceFile& file : must(collect(names)).files) {
      if (!file.label.ends_with(".gitignore")) labels.push_back(file.label);
    }
    return labels;
  }

  Reasons skipped(const Labels& names, const SourceLimits& limits = {}) {
    Reasons reasons;
    for (const auto& [label, reason] : must(collect(names, limits)).skipped)
      reasons[label] = reason;
    return reasons;
  }

  ScratchFolder scratch_;
  const fs::path& root_ = scratch_.path();
};

TEST_F(SourcesTest, KeepsTheGivenOrderThenSortsByNameAndReadsNothingTwice) {
  write({"docs/b.md", "docs/a/z.md", "docs/c.md", "notes.txt"});
  EXPECT_EQ(labels({"notes.txt", "docs/", "docs/b.md", "docs/a/..", "notes.txt", "docs/a"}),
            (Labels{"notes.txt", "docs/a/z.md", "docs/b.md", "docs/c.md"}));
  EXPECT_EQ(labels({"docs/c.md", "docs/."}), (Labels{"c.md", "docs/a/z.md", "docs/b.md"}));
}

TEST_F(SourcesTest, LabelsTellPathsOfOneNameApart) {
  write({"one/docs/a.md", "two/docs/a.md"});
  EXPECT_EQ(labels({"one/docs", "two/docs"}), (Labels{"one/docs/a.md", "two/docs/a.md"}));
}

TEST_F(SourcesTest, OddNamesBecomeOneHarmlessLine) {
  write({"d/a b é.md", "d/b\n--- File: x", "d/c\xFF.txt", "d/d\x1B[2J", "d/e\u2028"});
  EXPECT_EQ(labels({"d"}), (Labels{"d/a b é.md", "d/b\\x0a--- File: x", "d/c\\xff.txt",
                                   "d/d\\x1b[2J", "d/e\\xe2\\x80\\xa8"}));
}

TEST_F(SourcesTest, RendersWindowsFilesLikeCleanOnes) {
  scratch_.write("d/a.txt", "\xEF\xBB\xBFone\r\n\r\ntwo\r\n");
  scratch_.write("d/b.txt", "  three\rfour");
  EXPECT_EQ(render_sources(must(collect({"d"})).files),
            "--- File: d/a.txt ---\none\n\ntwo\n\n--- File: d/b.txt ---\n  three\nfour");
}

TEST_F(SourcesTest, HonoursNestedRulesAndNegationsWithNoRepository) {
  scratch_.write("p/.gitignore", "\xEF\xBB\xBF*.log\r\nbuild/\r\n/top.txt\r\n!build/kept\r\n");
  scratch_.write("p/src/.gitignore", "!keep.log\nsrc\ngen/*.c\n");
  write({"p/a.log", "p/build/kept", "p/top.txt", "p/src/build", "p/src/keep.log", "p/src/b.log",
         "p/src/top.txt", "p/src/gen/x.c", "p/src/gen/deep/y.c", "p/z/keep.log"});
  EXPECT_EQ(labels({"p"}),
            (Labels{"p/src/build", "p/src/gen/deep/y.c", "p/src/keep.log", "p/src/top.txt"}));
  EXPECT_EQ(skipped({"p"}).at("p/build/"), "ignored by .gitignore");
  EXPECT_FALSE(fs::exists(root_ / "p/.git"));
}

TEST_F(SourcesTest, HonoursParentsUpToTheRepository) {
  scratch_.write(".gitignore", "*.md\n");
  scratch_.write("repo/.gitignore", "/docs/draft.txt\n");
  scratch_.write("repo/.git/info/exclude", "mine.txt\n");
  write({"repo/docs/a.md", "repo/docs/draft.txt", "repo/docs/mine.txt", "loose/a.md", "loose/b.c"});
  EXPECT_EQ(labels({"repo/docs"}), Labels{"docs/a.md"});
  EXPECT_EQ(labels({"loose"}), Labels{"loose/b.c"});
  EXPECT_EQ(skipped({"repo"}).at("repo/.git/"), "version control data");
}

TEST_F(SourcesTest, AGivenPathIsReadThoughItIsIgnored) {
  scratch_.write("p/.gitignore", "*.log\nbuild/\n*.private\n");
  scratch_.write("home/.gitignore", "*\n");
  write({"p/a.log", "p/build/a.txt", "p/build/b.private", "home/notes/a.txt"});
  EXPECT_EQ(labels({"p", "p/a.log"}), Labels{"p/a.log"});
  EXPECT_EQ(labels({"p/build"}), Labels{"build/a.txt"});
  EXPECT_EQ(labels({"home/notes"}), Labels{"notes/a.txt"});
}

TEST_F(SourcesTest, RulesThatCannotBeReadAreAnError) {
  scratch_.write("p/.gitignore", "\xFF\xFE*\0"s);
  write({"p/a.txt"});
  EXPECT_TRUE(fails_with(collect({"p"}), ErrorCode::kInvalid, ".gitignore: not UTF-8 (UTF-16)"));
}

TEST_F(SourcesTest, SaysWhyAFileIsNotText) {
  write({"d/good"});
  scratch_.write("d/binary", std::string(20'000, 'a') + '\0');
  scratch_.write("d/blank", "\xEF\xBB\xBF \r\n");
  scratch_.write("d/empty", "");
  scratch_.write("d/large", std::string(30'001, 'a'));
  scratch_.write("d/latin1", "caf\xE9");
  scratch_.write("d/utf16", "\xFF\xFEh\0i\0"s);
  ASSERT_EQ(mkfifo((root_ / "d/.gitignore").c_str(), 0600), 0);
  EXPECT_EQ(skipped({"d"}, {.file_bytes = 30'000}),
            (Reasons{{"d/.gitignore", "not a regular file"},
                     {"d/binary", "binary"},
                     {"d/blank", "empty"},
                     {"d/empty", "empty"},
                     {"d/large", "over the limit of 30000 bytes for a file"},
                     {"d/latin1", "not UTF-8"},
                     {"d/utf16", "not UTF-8 (UTF-16)"}}));
}

TEST_F(SourcesTest, SkipsWhatItMayNotRead) {
  write({"d/good", "d/file", "d/folder/a"});
  for (const char* name : {"d/file", "d/folder"}) fs::permissions(root_ / name, fs::perms::none);
  const Reasons reasons = std::async(std::launch::async, [&] {
                            // Root may read anything, so this thread gives up its capabilities.
                            __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
                            __user_cap_data_struct none[2]{};
                            EXPECT_EQ(syscall(SYS_capset, &header, none), 0);
                            return skipped({"d"});
                          }).get();
  fs::permissions(root_ / "d/folder", fs::perms::owner_all);
  EXPECT_EQ(reasons, (Reasons{{"d/file", "unreadable (Permission denied)"},
                              {"d/folder/", "unreadable (Permission denied)"}}));
}

TEST_F(SourcesTest, LeavesOutSecretsEvenIfTheyAreGiven) {
  write({"d/.env", "d/.env.local", "d/prod.ENV", "d/id_ed25519", "d/tls.key", "d/.aws/config",
         "d/credentials.json", "d/environment.md", "d/credentials.py"});
  const std::string begin = "-----BEGIN RSA "s + "PRIVATE KEY-----";
  scratch_.write("d/pasted.txt", "notes\r\n" + begin + "\r\nabc\r\n");
  scratch_.write("d/account.json", R"({"k": ")" + begin + "\\n" + std::string(64, 'A') + "\"}");
  scratch_.write("d/parser.c", "if (starts_with(line, \"" + begin + "\")) return;");
  fs::create_symlink("d/.env", root_ / "settings");
  EXPECT_EQ(labels({"d/.env", "d/.aws/config", "settings", "d"}),
            (Labels{"d/credentials.py", "d/environment.md", "d/parser.c"}));
  EXPECT_EQ(skipped({"d"}).at("d/pasted.txt"), "holds a private key");
}

TEST_F(SourcesTest, FollowsOnlyTheLinksThatAreGiven) {
  write({"d/a", "d-outside/b"});
  fs::create_symlink("a", root_ / "d/alias");
  fs::create_symlink("gone", root_ / "d/broken");
  fs::create_symlink("../d-outside", root_ / "d/out");
  fs::create_symlink("self", root_ / "d/self");
  fs::create_symlink(".", root_ / "d/up");
  EXPECT_EQ(skipped({"d"}), (Reasons{{"d/alias", "link to another of the given paths"},
                                     {"d/broken", "broken link"},
                                     {"d/out", "link that leads outside the given paths"},
                                     {"d/self", "link that loops"},
                                     {"d/up", "link that loops"}}));
  EXPECT_EQ(labels({"d/out"}), Labels{"out/b"});
}

TEST_F(SourcesTest, NamesAMissingPathOrWhyNothingIsUsable) {
  fs::create_directory(root_ / "d");
  EXPECT_TRUE(fails_with(collect({"d", "no\nsuch"}), ErrorCode::kNotFound, "no\\x0asuch"));
  EXPECT_TRUE(fails_with(collect({"d"}), ErrorCode::kInvalid, "empty"));
  scratch_.write("d/a.txt", "\xFF\xFEh\0"s);
  EXPECT_TRUE(fails_with(collect({"d"}), ErrorCode::kInvalid, "d/a.txt (not UTF-8 (UTF-16))"));
}

TEST_F(SourcesTest, SkipsANamedPathDeepInAFolderOfSecrets) {
  write({"home/.aws/sso/cache/token.json"});
  for (const char* path : {"home/.aws/sso/cache", "home/.aws/sso/cache/token.json"}) {
    EXPECT_TRUE(fails_with(collect({path}), ErrorCode::kInvalid, "credentials")) << path;
  }
}

TEST_F(SourcesTest, SkipsSentFilesInAFolderOfSecrets) {
  const Sources sources = must(accept_sources({{".kube/config", "token: a"},
                                               {"home/.docker/contexts/meta.json", "{}"},
                                               {"/.aws/config", "key = a"},
                                               {"/kube/config", "text"}}));
  ASSERT_EQ(sources.files.size(), 1);
  EXPECT_EQ(sources.files[0].label, "/kube/config");
  EXPECT_EQ(sources.skipped.size(), 3);
}

TEST_F(SourcesTest, StopsAtTheLimitOrWhenCancelled) {
  write({"d/a", "d/b", "d/c"});
  EXPECT_TRUE(collect({"d"}, {.total_bytes = 15}).ok());
  EXPECT_TRUE(fails_with(collect({"d"}, {.total_bytes = 9}), ErrorCode::kExhausted, "at d/b"));
  const Progress cancel = [](auto...) { return fail(ErrorCode::kCancelled, "stopped"); };
  EXPECT_TRUE(fails_with(collect_sources({&root_, 1}, {}, cancel), ErrorCode::kCancelled));
}

}  // namespace
}  // namespace kvkeep
