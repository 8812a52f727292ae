#pragma once

#include <algorithm>
#include <map>

#include "kvstore/store.h"

namespace kvkeep {

// Records and their blocks in maps, for one thread. It caches nothing.
class MemoryStore : public Store {
 public:
  Result<size_t> lookup(std::span<const Key>) override { return size_t{0}; }
  std::vector<Status> put(std::span<const BlockPut> blocks, Backlog) override {
    return std::vector<Status>(blocks.size());
  }
  Status flush() override { return {}; }
  Result<size_t> remove(std::span<const Key>) override { return size_t{0}; }
  std::vector<Status> set_pinned(std::span<const Key> keys, bool) override {
    return std::vector<Status>(keys.size(), missing());
  }
  Result<StoreStats> stats() override { return StoreStats(); }

  std::vector<Result<size_t>> get(std::span<const BlockGet> blocks) override {
    std::vector<Result<size_t>> sizes;
    sizes.reserve(blocks.size());
    for (const BlockGet& block : blocks) sizes.push_back(get_one(block));
    return sizes;
  }

  Result<std::unique_ptr<RecordWriter>> begin_record(std::string_view name) override {
    KV_TRY(check_record_name(name));
    return std::make_unique<Writer>(*this, name);
  }
  Result<Record> find_record(std::string_view name) override {
    const auto found = records_.find(std::string(name));
    if (found == records_.end()) return missing();
    return found->second;
  }
  Result<std::vector<Record>> list_records() override {
    std::vector<Record> records;
    records.reserve(records_.size());
    for (const auto& [name, record] : records_) records.push_back(record);
    return records;
  }
  Status remove_record(std::string_view name) override {
    return records_.erase(std::string(name)) == 0 ? missing() : Status();
  }

 private:
  class Writer : public RecordWriter {
   public:
    Writer(MemoryStore& store, std::string_view name) : store_(store), record_{std::string(name)} {}

    Status add(std::span<const Bytes> blocks) override {
      for (const Bytes bytes : blocks) {
        KV_TRY(check_block_size(bytes.size()));
        record_.blocks.push_back({content_key(bytes), bytes.size()});
        store_.blocks_[record_.blocks.back().key].assign(bytes.begin(), bytes.end());
      }
      return {};
    }
    Status commit(std::string_view manifest) override {
      record_.manifest = manifest;
      store_.records_[record_.name] = record_;
      return {};
    }

   private:
    MemoryStore& store_;
    Record record_;
  };

  static Error missing() { return {ErrorCode::kNotFound, "it is not stored"}; }

  Result<size_t> get_one(const BlockGet& block) {
    const auto found = blocks_.find(block.key);
    if (found == blocks_.end()) return missing();
    KV_TRY(check_buffer_size(block.into.size(), found->second.size()));
    std::ranges::copy(found->second, block.into.begin());
    return found->second.size();
  }

  std::map<Key, std::vector<std::byte>> blocks_;
  std::map<std::string, Record> records_;
};

}  // namespace kvkeep
