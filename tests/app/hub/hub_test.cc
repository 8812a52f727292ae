#include "app/hub/hub.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "base/hash.h"
#include "tests/app/hub/mock_hub.h"
#include "tests/base/result_testing.h"
#include "tests/base/scratch_folder.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class HubTest : public testing::Test {
 protected:
  HubTest() {
    setenv("no_proxy", "127.0.0.1", 1);
    for (int i = 0; weights_.size() < 3'000'000; ++i) weights_ += std::to_string(i);
    weights_hash_ = to_hex(Sha256().add(weights_).finish());
    hub_.files = {{"config.json", "{}\n"},          {"tokenizer.json", "tokens"},
                  {"tokenizer_config.json", "{ }"}, {"generation_config.json", "{  }"},
                  {"model.safetensors", weights_},  {"pytorch_model.bin", "not needed"}};
  }

  Result<ModelLocation> locate(ModelParts parts = ModelParts::kWeights,
                               const Progress& progress = no_progress) {
    return locate_model({"owner/model", "", parts}, settings_, progress);
  }

  void expect_whole_weights() {
    EXPECT_TRUE(contents_of(must(locate()).folder / "model.safetensors") == weights_);
  }

  void leave_partial_weights(std::string_view bytes) {
    scratch_.write(model_ / "blobs" / (weights_hash_ + ".incomplete"), bytes);
  }

  // The Range header of each download of weights.
  Names ranges() {
    Names ranges;
    for (const MockHub::Seen& seen : hub_.take_requests()) {
      if (seen.at_storage) ranges.push_back(seen.range);
    }
    return ranges;
  }

  Names snapshot_files() const {
    Names names;
    for (const auto& entry : fs::directory_iterator(model_ / "snapshots" / hub_.commit)) {
      names.push_back(entry.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  ScratchFolder scratch_;
  MockHub hub_;
  HubSettings settings_{.cache = scratch_.path() / "hub",
                        .endpoint = hub_.endpoint(),
                        .metadata_timeout = std::chrono::hours(24),
                        .stall_timeout = std::chrono::hours(24)};
  fs::path model_ = settings_.cache / "models--owner--model";
  std::string weights_;
  std::string weights_hash_;
};

TEST_F(HubTest, DownloadsOnlyThePartsAskedForIntoTheStandardLayout) {
  must(locate(ModelParts::kConfig));
  EXPECT_EQ(snapshot_files(), Names{"config.json"});
  const ModelLocation location = must(locate());
  EXPECT_EQ(snapshot_files(), (Names{"config.json", "generation_config.json", "model.safetensors",
                                     "tokenizer.json", "tokenizer_config.json"}));
  EXPECT_EQ(location.folder, model_ / "snapshots" / hub_.commit);
  EXPECT_EQ(location.revision, hub_.commit);
  EXPECT_EQ(contents_of(model_ / "refs/main"), hub_.commit);
  EXPECT_EQ(fs::read_symlink(location.folder / "config.json"),
            "../../blobs/0967ef424bce6791893e9a57bb952f80fd536e93");  // By git hash-object.
  EXPECT_TRUE(fs::exists(model_ / ".no_exist" / hub_.commit / "chat_template.jinja"));
  expect_whole_weights();
}

TEST_F(HubTest, ACompleteModelNeedsNoNetwork) {
  must(locate());
  fs::remove_all(model_ / ".no_exist");  // As huggingface_hub's snapshot_download leaves it.
  hub_.take_requests();
  expect_whole_weights();
  EXPECT_TRUE(hub_.take_requests().empty());
}

TEST_F(HubTest, FindsShardsThroughTheIndex) {
  hub_.files.erase("model.safetensors");
  hub_.files["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}})";
  for (const char* name : {"1.safetensors", "2.safetensors", "3.safetensors"})
    hub_.files[name] = name;
  EXPECT_EQ(contents_of(must(locate()).folder / "2.safetensors"), "2.safetensors");
  EXPECT_EQ(ranges().size(), 2U);
  must(locate());
  EXPECT_TRUE(hub_.take_requests().empty());
}

TEST_F(HubTest, ARevisionIsFoundAgainAfterMainMoves) {
  const ModelLocation first = must(locate());
  hub_.commit = std::string(40, 'b');
  scratch_.write(model_ / "refs/main", hub_.commit);
  hub_.take_requests();
  EXPECT_EQ(must(locate()).revision, hub_.commit);
  EXPECT_EQ(ranges(), Names{});  // The two revisions share the blob.
  EXPECT_EQ(must(locate_model({first.model, first.revision}, settings_)).folder, first.folder);
  EXPECT_TRUE(fails_with(locate_model({first.model, std::string(40, 'c')}, settings_),
                         ErrorCode::kNotFound, "no revision"));
}

TEST_F(HubTest, ACancelledDownloadResumes) {
  hub_.cut_after_bytes = 2'000'000;
  int64_t reached = 0;
  const Progress cancel = [&](std::string_view stage, int64_t done, int64_t total) -> Status {
    if (stage != "downloading model.safetensors" || done == 0) return {};
    EXPECT_EQ(total, std::ssize(weights_));
    reached = done;
    return fail(ErrorCode::kCancelled, "stopped");
  };
  EXPECT_TRUE(fails_with(locate(ModelParts::kWeights, cancel), ErrorCode::kCancelled));
  hub_.take_requests();
  expect_whole_weights();
  EXPECT_EQ(ranges().at(0), fmt::format("bytes={}-", reached));
}

TEST_F(HubTest, BrokenConnectionsAreResumed) {
  hub_.cut_after_bytes = 1'200'000;
  expect_whole_weights();
  EXPECT_EQ(ranges(), (Names{"", "bytes=1200000-", "bytes=2400000-"}));
}

TEST_F(HubTest, AServerWithoutRangesStartsAgain) {
  hub_.honours_ranges = false;
  leave_partial_weights(weights_.substr(0, 1000));
  expect_whole_weights();
  EXPECT_EQ(ranges(), Names{"bytes=1000-"});
}

TEST_F(HubTest, ADamagedLeftoverIsDownloadedAgain) {
  leave_partial_weights("wrong");
  expect_whole_weights();
  EXPECT_EQ(ranges(), (Names{"bytes=5-", ""}));
}

TEST_F(HubTest, WrongBytesNeverEnterTheSnapshot) {
  for (const std::string& wrong : {"x" + weights_.substr(1), weights_ + "x"}) {
    hub_.forced_weights = wrong;
    EXPECT_TRUE(fails_with(locate(), ErrorCode::kDamaged, "wrong size or checksum"));
    EXPECT_FALSE(fs::exists(model_ / "blobs" / weights_hash_));
  }
  hub_.forced_weights.clear();
  expect_whole_weights();
}

TEST_F(HubTest, WaitsForTheLockOfAnotherDownload) {
  const fs::path path = scratch_.write(
      settings_.cache / ".locks" / model_.filename() / (weights_hash_ + ".lock"), "");
  int lock = open(path.c_str(), O_RDWR);
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  must(locate(ModelParts::kWeights, [&](std::string_view stage, int64_t, int64_t) -> Status {
    if (stage.starts_with("waiting")) {
      scratch_.write(model_ / "blobs" / weights_hash_, weights_);
      close(std::exchange(lock, -1));
    }
    return {};
  }));
  EXPECT_EQ(lock, -1);
  EXPECT_EQ(ranges(), Names{});
}

TEST_F(HubTest, TheTokenOpensAGatedModelAndStaysAtTheHub) {
  hub_.required_token = "hf_test";
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kNotFound, "gated"));
  hub_.take_requests();
  settings_.token = "hf_test";
  expect_whole_weights();
  for (const MockHub::Seen& seen : hub_.take_requests()) {
    EXPECT_EQ(seen.authorization, seen.at_storage ? "" : "Bearer hf_test");
  }
}

TEST_F(HubTest, NoNameLeadsOutOfTheCache) {
  for (const char* name : {"", "../no-such", "a/b/c", "a/..", "/no-such", "a--b", "a/b?c"}) {
    EXPECT_TRUE(fails_with(locate_model({name}, settings_), ErrorCode::kNotFound, "hub name"))
        << name;
  }
  EXPECT_TRUE(fails_with(locate_model({"owner/model", "../x"}, settings_), ErrorCode::kInvalid));
  hub_.forced_hash = "../../../escaped";
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kIo, "no valid commit, checksum"));
  std::swap(hub_.forced_hash, hub_.commit);
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kIo, "no valid commit, checksum"));
  EXPECT_TRUE(fs::is_empty(scratch_.path()));

  hub_.commit = std::exchange(hub_.forced_hash, "");
  hub_.files.erase("model.safetensors");
  hub_.files["model.safetensors.index.json"] = R"({"weight_map": {"a": "../x.safetensors"}})";
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kInvalid, "outside the model's folder"));
}

TEST_F(HubTest, DownloadsNoShardButSafetensors) {
  hub_.files.erase("model.safetensors");
  hub_.files["model.safetensors.index.json"] = R"({"weight_map": {"a": "run.py"}})";
  hub_.files["run.py"] = "pass";
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kDamaged, "names a shard"));
}

TEST_F(HubTest, NamesWhatIsMissing) {
  EXPECT_TRUE(fails_with(locate_model({"owner/typo"}, settings_), ErrorCode::kNotFound,
                         "owner/typo is not a folder, nor a model"));
  hub_.files.erase("model.safetensors");
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kUnsupported, "no safetensors weights"));
}

TEST_F(HubTest, OfflineUsesOnlyTheCache) {
  must(locate(ModelParts::kTokenizer));
  hub_.take_requests();
  settings_.offline = true;
  EXPECT_TRUE(locate(ModelParts::kTokenizer).ok());
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kNotFound, "HF_HUB_OFFLINE"));
  EXPECT_TRUE(hub_.take_requests().empty());
}

TEST_F(HubTest, NamesAHubThatCannotBeUsed) {
  settings_.endpoint.insert(4, "s");  // The mock speaks no TLS.
  settings_.metadata_timeout = std::chrono::seconds(1);
  EXPECT_TRUE(fails_with(locate(), ErrorCode::kIo, "can't get config.json of owner/model from"));
}

TEST_F(HubTest, AFolderIsItself) {
  const fs::path file = scratch_.write("mine/config.json", "{}");
  const ModelLocation location = must(locate_model({fs::relative(file.parent_path())}, settings_));
  EXPECT_EQ(location.folder, file.parent_path());
  EXPECT_EQ(location.model, file.parent_path());
  EXPECT_EQ(location.revision, "");
  EXPECT_TRUE(fails_with(locate_model({file}, settings_), ErrorCode::kInvalid, "is a file"));
}

// With only these variables set.
Result<HubSettings> settings_from(Names variables) {
  std::vector<char*> pointers(variables.size() + 1);
  std::ranges::transform(variables, pointers.begin(),
                         [](std::string& text) { return text.data(); });
  char** const original = std::exchange(environ, pointers.data());
  Result<HubSettings> settings = HubSettings::from_environment();
  environ = original;
  return settings;
}

TEST(HubSettings, FindsTheCacheAndTokenAsHuggingFaceHubDoes) {
  const ScratchFolder home;
  home.write("hf/token", "hf_saved\r\n");
  Names variables;
  const auto adding = [&](const std::string& variable) {
    variables.push_back(variable);
    return must(settings_from(variables));
  };
  EXPECT_EQ(adding("HOME=" + home.path().string()).cache, home.path() / ".cache/huggingface/hub");
  EXPECT_EQ(adding("XDG_CACHE_HOME=~/xdg").cache, home.path() / "xdg/huggingface/hub");
  EXPECT_EQ(adding("HF_HOME=~/hf").cache, home.path() / "hf/hub");
  EXPECT_EQ(adding("HF_HUB_CACHE=/models").cache, "/models");
  EXPECT_EQ(adding("HF_ENDPOINT=https://hub.example/").endpoint, "https://hub.example");
  EXPECT_EQ(must(settings_from(variables)).token, "hf_saved");
  EXPECT_EQ(adding("HF_TOKEN=hf_given").token, "hf_given");
  EXPECT_EQ(adding("SSL_CERT_FILE=/firm.pem").authorities, "/firm.pem");
  EXPECT_TRUE(adding("HF_HUB_OFFLINE=True").offline);
  EXPECT_EQ(adding("HF_HUB_ETAG_TIMEOUT=1500000000").metadata_timeout, std::chrono::hours(24));
  EXPECT_EQ(adding("HF_HUB_DOWNLOAD_TIMEOUT=300").stall_timeout, std::chrono::seconds(300));
}

TEST(HubSettings, NamesABadVariable) {
  for (const std::string name : {"HF_TOKEN", "HF_ENDPOINT", "HF_HUB_ETAG_TIMEOUT"}) {
    const Names variables = {name + "=1\r\nX-Header: 2", "HF_TOKEN=hf_fine"};
    EXPECT_TRUE(fails_with(settings_from(variables), ErrorCode::kInvalid, name));
  }
}

}  // namespace
}  // namespace kvkeep
