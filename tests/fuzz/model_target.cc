// An input is config.json, generation_config.json, the shards' index, and a safetensors file's
// header and data. Without a header, the data is the whole file.
#include <fmt/format.h>

#include <cmath>

#include "kernels/cpu/device.h"
#include "runtime/checkpoint.h"
#include "tests/fuzz/targets.h"
#include "tests/runtime/support/tiny_model.h"

namespace kvkeep {
namespace {

std::string header_for(const std::string& config, size_t& bytes) {
  const ScratchFolder folder;
  rewrite(folder, "config.json", config);
  std::string header = R"({"__metadata__":{"format":"pt"})";
  for (const TensorShape& tensor : list_tensors(*read_model_config(folder.path()))) {
    const size_t begin = std::exchange(bytes, bytes + 2 * tensor.elements());
    header += fmt::format(R"(,"{}":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}})",
                          tensor.name, fmt::join(tensor.shape, ","), begin, bytes);
  }
  return header + '}';
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const char* family :
       {R"("model_type":"llama","architectures":["LlamaForCausalLM"],"rope_theta":5e5,)"
        R"("rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,)"
        R"("high_freq_factor":4,"original_max_position_embeddings":64},"torch_dtype":"float16")",
        R"("model_type":"qwen2","tie_word_embeddings":true,"layer_types":["full_attention"],)"
        R"("hidden_act":"silu","quantization_config":null,"partial_rotary_factor":1)",
        R"("model_type":"qwen3","rope_parameters":{"rope_type":"yarn","factor":4,"beta_fast":32,)"
        R"("beta_slow":1,"mscale":1,"mscale_all_dim":2,"truncate":false,"rope_theta":100})"}) {
    const std::string config = fmt::format(
        R"({{{},"num_hidden_layers":1,"hidden_size":16,"intermediate_size":16,"vocab_size":2,)"
        R"("num_attention_heads":1,"num_key_value_heads":1,"head_dim":16,"eos_token_id":1,)"
        R"("max_position_embeddings":256,"rms_norm_eps":1e-5}})",
        family);
    size_t bytes = 0;
    const std::string header = header_for(config, bytes);
    const std::string data(bytes, '<');
    inputs.push_back(join_parts({config, "{}", "", header, data}));
    inputs.push_back(join_parts(
        {config, R"({"do_sample":true,"temperature":0.6,"top_k":2,"top_p":1,"eos_token_id":[0]})",
         R"({"weight_map":{"a":"shard"}})", "", safetensors_file(header, data)}));
  }
  return inputs;
}

void check_tensor(const Tensor& tensor) {
  const Result<DataType> type = data_type(tensor);
  if (!type.ok()) return;
  size_t bytes = element_bytes(*type);
  for (const int64_t size : tensor.shape) bytes *= size;
  KV_CHECK(bytes == tensor.bytes.size());
  if (bytes == 0) return;
  KV_CHECK(reinterpret_cast<uintptr_t>(tensor.bytes.data()) % element_bytes(*type) == 0);
  [[maybe_unused]] const volatile std::byte last = tensor.bytes.back();
}

Status run(std::string_view input) {
  static const std::unique_ptr<Device> device = cpu::make_device(1);
  static const ScratchFolder whole, sharded;
  const std::vector<std::string_view> parts = split_parts(input, 5);
  const bool has_index = !parts[2].empty();
  const ScratchFolder& folder = has_index ? sharded : whole;
  rewrite(folder, "config.json", parts[0]);
  rewrite(folder, "generation_config.json", parts[1]);
  if (has_index) rewrite(folder, "model.safetensors.index.json", parts[2]);
  rewrite(folder, has_index ? "shard" : "model.safetensors",
          parts[3].empty() ? std::string(parts[4]) : safetensors_file(parts[3], parts[4]));

  if (const Result<Checkpoint> checkpoint = map_checkpoint(folder.path()); checkpoint.ok()) {
    for (const auto& [name, tensor] : checkpoint->tensors) check_tensor(tensor);
  }
  KV_ASSIGN(const Model model, load_model(*device, folder.path()));
  const ModelConfig& config = model.config;
  KV_CHECK(config.window > 0 && config.window <= kMaxPosition && std::isfinite(config.rope.gain));
  KV_CHECK(std::ssize(config.rope.frequencies) * 2 == config.heads.head_size);
  for (const float frequency : config.rope.frequencies) KV_CHECK(std::isfinite(frequency));
  return {};
}

}  // namespace

const FuzzTarget kModelTarget{"model", seeds, run};

}  // namespace kvkeep
