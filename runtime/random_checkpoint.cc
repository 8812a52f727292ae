#include "runtime/random_checkpoint.h"

#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "base/host_memory.h"
#include "base/machine.h"
#include "kernels/float16.h"
#include "runtime/model.h"
#include "runtime/tensor_list.h"

namespace kvkeep {
namespace {

// Each row is copied from one of this many places in a stock of random numbers.
constexpr int kRowChoices = 1 << 18;

void store(float value, DataType type, std::byte* to) {
  if (type == DataType::kF32) {
    std::memcpy(to, &value, sizeof value);
    return;
  }
  const uint16_t bits = type == DataType::kBf16 ? to_bf16(value) : to_fp16(value);
  std::memcpy(to, &bits, sizeof bits);
}

class Filler {
 public:
  explicit Filler(DataType type) : type_(type), element_(element_bytes(type)) {}

  void fill(const TensorShape& tensor, std::byte* to) {
    const int64_t columns = tensor.shape.back();
    if (tensor.name.ends_with("norm.weight")) {
      for (int64_t i = 0; i < columns; ++i) store(1, type_, to + i * element_);
      return;
    }
    const std::byte* numbers = stock(columns).data();
    for (int64_t row = 0; row < tensor.elements() / columns; ++row) {
      std::memcpy(to + row * columns * element_, numbers + random_() % kRowChoices * element_,
                  columns * element_);
    }
  }

 private:
  // Uniform, with a variance of 1 / columns.
  const std::vector<std::byte>& stock(int64_t columns) {
    std::vector<std::byte>& numbers = stocks_[columns];
    if (numbers.empty()) {
      numbers.resize((kRowChoices + columns) * element_);
      const float bound = std::sqrt(3.0F / columns);
      std::uniform_real_distribution<float> uniform(-bound, bound);
      for (size_t at = 0; at < numbers.size(); at += element_) {
        store(uniform(random_), type_, &numbers[at]);
      }
    }
    return numbers;
  }

  DataType type_;
  size_t element_;
  std::mt19937 random_;
  std::map<int64_t, std::vector<std::byte>> stocks_;
};

}  // namespace

Result<Checkpoint> random_checkpoint(const ModelConfig& config) {
  KV_TRY(check_host_memory(weight_bytes(config), "the model's weights"));
  KV_ASSIGN(const Buffer memory, allocate_host(weight_bytes(config)));

  Checkpoint checkpoint;
  checkpoint.memory.push_back(memory);
  Filler filler(config.weight_type);
  std::byte* next = memory.get();
  for (const TensorShape& tensor : list_tensors(config)) {
    const size_t bytes = tensor.elements() * element_bytes(config.weight_type);
    filler.fill(tensor, next);
    checkpoint.tensors[tensor.name] = {type_name(config.weight_type), tensor.shape, {next, bytes}};
    next += bytes;
  }
  return checkpoint;
}

}  // namespace kvkeep
