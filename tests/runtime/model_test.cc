#include "runtime/model.h"

#include <gtest/gtest.h>

#include "kernels/cpu/device.h"
#include "runtime/checkpoint.h"
#include "tests/base/result_testing.h"
#include "tests/runtime/support/logits.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {
namespace {

namespace fs = std::filesystem;

Result<Checkpoint> map_bytes(std::string_view file) {
  const ScratchFolder folder;
  folder.write("model.safetensors", file);
  return map_checkpoint(folder.path());
}

TEST(Checkpoint, RefusesAFileCutOffAnywhere) {
  const std::string file =
      safetensors_file(R"({"a":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}})", "12345678");
  EXPECT_EQ(must(map_bytes(file)).tensors.at("a").bytes.size(), 8);
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_TRUE(fails_with(map_bytes(file.substr(0, size)), ErrorCode::kDamaged,
                           "model.safetensors: the file is cut off"))
        << size;
  }
}

TEST(Checkpoint, RefusesAHeaderThatLies) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("shape":[3],"data_offsets":[0,8])", "don't fit its shape"},
      {R"("shape":[4611686018427387906,1],"data_offsets":[0,8])", "don't fit its shape"},
      {R"("shape":[2],"data_offsets":[8,0])", "don't fit its shape"},
      {R"("shape":[2],"data_offsets":[0])", "don't fit its shape"},
      {R"("shape":[-2],"data_offsets":[0,8])", "a.shape"},
      {R"("shape":[2])", "a.data_offsets"},
      {R"("shape":[1],"data_offsets":[4,8])", "doesn't start where"},
      {R"("shape":[1],"data_offsets":[0,4])", "4 bytes follow"},
      {R"("shape":[2],"data_offsets":[0,8]},"b":{"dtype":"F32","shape":[1],"data_offsets":[4,8])",
       "doesn't start where"},
      {R"("shape":)", "not valid JSON"},
  };
  for (const auto& [fields, words] : cases) {
    const std::string header = fmt::format(R"({{"a":{{"dtype":"F32",{}}}}})", fields);
    EXPECT_TRUE(
        fails_with(map_bytes(safetensors_file(header, "12345678")), ErrorCode::kDamaged, words))
        << fields;
  }
  EXPECT_TRUE(fails_with(map_bytes("<!DOCTYPE html>"), ErrorCode::kDamaged, "not a safetensors"));
  EXPECT_TRUE(fails_with(map_bytes("version https://git-lfs.github.com/spec/v1\n"),
                         ErrorCode::kInvalid, "git lfs pull"));
}

TEST(Checkpoint, AlignsTensorsAfterAnOddHeader) {
  const Checkpoint checkpoint = must(map_bytes(
      safetensors_file(R"({"ab":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})", "1234")));
  const std::byte* data = checkpoint.tensors.at("ab").bytes.data();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 4, 0);
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(data), 4), "1234");
}

class ModelTest : public testing::Test {
 protected:
  Result<Model> load(const ScratchFolder& files) { return load_model(*device_, files.path()); }
  Digest print(const TinyModel& files) { return fingerprint(files.load(*device_), memos_.path()); }

  // Changes one weight in place, and puts the modification time back.
  static void change_a_weight(const TinyModel& files) {
    const fs::path path = files.path() / "model.safetensors";
    const fs::file_time_type time = fs::last_write_time(path);
    std::string bytes = contents_of(path);
    bytes[bytes.size() - 2] ^= 1;
    files.write("model.safetensors", bytes);
    fs::last_write_time(path, time);
  }

  std::unique_ptr<Device> device_ = cpu::make_device(1);
  ScratchFolder memos_;
};

TEST_F(ModelTest, NamesWhatIsMissingOrMisshapen) {
  const TinyModel files("qwen2");
  files.edit_config(R"("intermediate_size": 64)", R"("intermediate_size": 32)");
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kInvalid,
                         "gate_proj.weight has the shape [64, 112], but config.json calls for"));

  std::vector<TensorShape> tensors = list_tensors(files.config());
  std::erase_if(tensors, [](auto& tensor) { return tensor.name.ends_with("v_proj.bias"); });
  files.write_tensors(tensors);
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kInvalid, "model.layers.0.self_attn.v_proj.bias"));

  std::string bytes = contents_of(files.path() / "model.safetensors");
  files.write("model.safetensors", bytes.replace(bytes.find("BF16"), 4, "FP16"));
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kUnsupported, "FP16"));

  fs::remove(files.path() / "model.safetensors");
  EXPECT_FALSE(has_weights(files.path()));
  files.write("pytorch_model.bin", "");
  EXPECT_TRUE(has_weights(files.path()));
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kNotFound, "safetensors"));
}

TEST_F(ModelTest, NamesABadShard) {
  const TinyModel files("llama", DataType::kBf16, 2);
  const std::string second = "model-00002-of-00002.safetensors";
  fs::remove(files.path() / second);
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kNotFound, second));
  files.write(second, contents_of(files.path() / "model-00001-of-00002.safetensors"));
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kDamaged, "is stored twice"));
  files.write("model.safetensors.index.json", R"({"weight_map": {"a": "../elsewhere"}})");
  EXPECT_TRUE(fails_with(load(files), ErrorCode::kInvalid, "outside the model's folder"));
}

TEST_F(ModelTest, AStoredHeadWinsOverTying) {
  const TinyModel files("qwen3");
  files.edit_config(R"("tie_word_embeddings": false)", R"("tie_word_embeddings": true)");
  EXPECT_LT(Expected("qwen3").error(must(load(files)), 300), 0.08);
}

TEST_F(ModelTest, RandomWeightsThatCannotFitAreRefused) {
  ModelConfig config = must(read_model_config(data_folder("llama")));
  config.hidden_size = config.mlp_size = 1 << 22;
  EXPECT_TRUE(fails_with(random_model(*device_, config), ErrorCode::kExhausted, "this machine"));
}

// Stored contexts hold fingerprints: if one of these changes, none of them opens any more.
TEST_F(ModelTest, FingerprintsAreStable) {
  EXPECT_EQ(to_hex(print(TinyModel("llama3"))),
            "6700ae233233273270d80914e7004f04b03a77d4d5617ffb642c9ee52e9e3a21");
  EXPECT_EQ(to_hex(print(TinyModel("qwen3"))),
            "d6b229aec658fbd54826bb67c2bdacea1640a09d3bcad3fcff4bab3496b9a96b");
}

TEST_F(ModelTest, AFingerprintIgnoresPlaceAndShardsButNotWeightsOrSettings) {
  const TinyModel files("llama3");
  const Digest original = print(files);
  EXPECT_EQ(print(TinyModel("llama3", DataType::kBf16, 4)), original);
  files.edit_config("[2, 3]", "5");
  EXPECT_EQ(print(files), original);

  for (const auto& [from, to] : {std::pair("5000.0", "5001.0"), std::pair("1e-05", "1e-06")}) {
    files.edit_config(from, to);
    EXPECT_NE(print(files), original) << to;
    files.edit_config(to, from);
  }
  change_a_weight(files);
  EXPECT_NE(print(files), original);
  change_a_weight(files);
  EXPECT_EQ(print(files), original);
}

TEST_F(ModelTest, AFingerprintIsRememberedAndSurvivesABadMemo) {
  const TinyModel files("llama");
  const Model model = must(load(files));
  const Digest original = fingerprint(model, memos_.path());
  const fs::path memo = fs::directory_iterator(memos_.path())->path();

  // With no tensors to hash, only the memo can give the same answer.
  Model hollow = model;
  hollow.checkpoint =
      std::make_shared<Checkpoint>(Checkpoint{.identity = model.checkpoint->identity});
  EXPECT_EQ(fingerprint(hollow, memos_.path()), original);

  for (const size_t size : {0, 20, 40}) {
    memos_.write(memo.filename(), std::string(size, 'x'));
    EXPECT_EQ(fingerprint(model, memos_.path()), original);
  }
  EXPECT_EQ(fingerprint(model, memo / "not a folder"), original);
}

}  // namespace
}  // namespace kvkeep
