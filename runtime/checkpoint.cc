#include "runtime/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "base/host_memory.h"
#include "runtime/json_value.h"
#include "runtime/mapped_file.h"

namespace kvkeep {
namespace {

// A safetensors file is the length of its header, the header in JSON, and the tensors' bytes.
constexpr size_t kLengthBytes = 8;

struct Entry {
  std::string name;
  Tensor tensor;
  size_t begin;  // From the end of the header.
  size_t end;
};

Error cut_off(uint64_t needed, size_t present) {
  return fail(ErrorCode::kDamaged, "the file is cut off: it has {} bytes of at least {}", present,
              needed);
}

Result<std::string_view> header_text(const MappedFile& file) {
  if (file.text().starts_with("version https://git-lfs")) {
    return fail(ErrorCode::kInvalid,
                "this is a Git LFS pointer, not the weights: run git lfs pull");
  }
  if (file.bytes < kLengthBytes) return cut_off(kLengthBytes, file.bytes);
  uint64_t length = 0;
  std::memcpy(&length, file.data.get(), kLengthBytes);
  if (length > kMaxJsonBytes) {
    return fail(ErrorCode::kDamaged, "not a safetensors file: it claims a header of {} bytes",
                length);
  }
  if (kLengthBytes + length > file.bytes) return cut_off(kLengthBytes + length, file.bytes);
  return file.text().substr(kLengthBytes, length);
}

bool shape_fits(const Tensor& tensor, size_t stored_bytes) {
  const Result<DataType> type = data_type(tensor);
  if (!type.ok()) return true;  // Refused if the model turns out to need it.
  size_t bytes = element_bytes(*type);
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return false;
  }
  return bytes == stored_bytes;
}

// In the file's order.
Result<std::vector<Entry>> parse_header(std::string_view text) {
  KV_ASSIGN(const JsonValue header, JsonValue::parse(text, ErrorCode::kDamaged));
  std::vector<Entry> entries;
  header.for_each_member([&](std::string_view name, const JsonValue& fields) {
    if (name == "__metadata__") return;
    const Tensor tensor{fields["dtype"].text(), fields["shape"].integers(0, INT64_MAX), {}};
    const std::vector<int64_t> range = fields["data_offsets"].integers(0, INT64_MAX);
    if (range.size() != 2 || range[0] > range[1] || !shape_fits(tensor, range[1] - range[0])) {
      return header.report(
          fail(ErrorCode::kDamaged, "the offsets of {} don't fit its shape", json_quoted(name)));
    }
    entries.push_back(
        {std::string(name), tensor, static_cast<size_t>(range[0]), static_cast<size_t>(range[1])});
  });
  KV_TRY(header.status());
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  return entries;
}

Status check_coverage(std::span<const Entry> entries, size_t data_start, size_t file_bytes) {
  size_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      return fail(ErrorCode::kDamaged, "{} doesn't start where the tensor before it ends",
                  json_quoted(entry.name));
    }
    end = entry.end;
  }
  if (data_start + end > file_bytes) return cut_off(data_start + end, file_bytes);
  if (data_start + end < file_bytes) {
    return fail(ErrorCode::kDamaged, "{} bytes follow the last tensor",
                file_bytes - data_start - end);
  }
  return {};
}

// Early writers didn't pad the header, and their tensors have to be copied.
Status align(Tensor& tensor, Checkpoint& checkpoint) {
  const Result<DataType> type = data_type(tensor);
  if (!type.ok() || tensor.bytes.empty()) return {};
  if (reinterpret_cast<uintptr_t>(tensor.bytes.data()) % element_bytes(*type) == 0) return {};
  KV_ASSIGN(const Buffer copy, allocate_host(tensor.bytes.size()));
  std::memcpy(copy.get(), tensor.bytes.data(), tensor.bytes.size());
  tensor.bytes = {copy.get(), tensor.bytes.size()};
  checkpoint.memory.push_back(copy);
  return {};
}

Status add_file(const MappedFile& file, Checkpoint& checkpoint) {
  KV_ASSIGN(const std::string_view header, header_text(file));
  Result<std::vector<Entry>> entries = parse_header(header);
  if (!entries.ok()) return entries.error().within("the header is damaged");
  const size_t data_start = kLengthBytes + header.size();
  KV_TRY(check_coverage(*entries, data_start, file.bytes));

  for (Entry& entry : *entries) {
    entry.tensor.bytes = {file.data.get() + data_start + entry.begin, entry.end - entry.begin};
    KV_TRY(align(entry.tensor, checkpoint));
    if (!checkpoint.tensors.emplace(entry.name, std::move(entry.tensor)).second) {
      return fail(ErrorCode::kDamaged, "{} is stored twice", json_quoted(entry.name));
    }
  }
  checkpoint.memory.push_back(file.data);
  checkpoint.identity += file.identity + '\n';
  checkpoint.changed = std::max(checkpoint.changed, file.changed);
  return {};
}

Status add_file_at(const std::filesystem::path& path, Checkpoint& checkpoint) {
  KV_ASSIGN(const MappedFile file, map_file(path));
  const Status status = add_file(file, checkpoint);
  return status.ok() ? status : status.error().within(path.string());
}

Result<std::set<std::string>> file_names(const std::filesystem::path& folder) {
  const std::string whole = "model.safetensors";
  const std::filesystem::path index_path = folder / (whole + ".index.json");
  std::error_code ignored;
  if (exists(folder / whole, ignored)) return std::set{whole};
  if (!exists(index_path, ignored)) {
    return fail(ErrorCode::kNotFound, "{} has no {}: only weights in safetensors are supported",
                folder.string(), whole);
  }
  return read_shard_names(index_path);
}

}  // namespace

std::string type_name(DataType type) {
  return type == DataType::kBf16 ? "BF16" : type == DataType::kF16 ? "F16" : "F32";
}

Result<DataType> data_type(const Tensor& tensor) {
  for (const DataType type : {DataType::kBf16, DataType::kF16, DataType::kF32}) {
    if (tensor.type == type_name(type)) return type;
  }
  return fail(ErrorCode::kUnsupported, "the type {} is not supported, only BF16, F16 and F32",
              json_quoted(tensor.type));
}

Result<std::set<std::string>> read_shard_names(const std::filesystem::path& index_path) {
  KV_ASSIGN(const JsonValue index, JsonValue::read(index_path));
  std::set<std::string> names;
  index["weight_map"].for_each_member(
      [&](std::string_view, const JsonValue& shard) { names.insert(shard.text()); });
  if (const Status status = index.status(); !status.ok()) {
    return status.error().within(index_path.string());
  }
  for (const std::string& name : names) {
    if (std::ranges::any_of(name, [](uint8_t byte) { return byte == '/' || byte < ' '; })) {
      return fail(ErrorCode::kInvalid, "{}: the shard {} is outside the model's folder",
                  index_path.string(), json_quoted(name));
    }
  }
  return names;
}

Result<Checkpoint> map_safetensors(const std::filesystem::path& path) {
  Checkpoint checkpoint;
  KV_TRY(add_file_at(path, checkpoint));
  return checkpoint;
}

Result<Checkpoint> map_checkpoint(const std::filesystem::path& folder) {
  KV_ASSIGN(const std::set<std::string> names, file_names(folder));
  Checkpoint checkpoint;
  for (const std::string& name : names) KV_TRY(add_file_at(folder / name, checkpoint));
  return checkpoint;
}

}  // namespace kvkeep
