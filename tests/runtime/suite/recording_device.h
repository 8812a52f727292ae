#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

#include "kernels/device.h"

namespace kvkeep {

// Passes every call on, and notes it with the activations that it names. The notes of calls that
// make a GPU wait begin with "wait".
class RecordingDevice : public Device {
 public:
  explicit RecordingDevice(Device& inner) : inner_(inner) {}

  std::vector<std::string> take_calls() { return std::exchange(calls_, {}); }

  std::string describe() const override { return inner_.describe(); }
  Result<Buffer> allocate(size_t bytes) override { return note("wait allocate").allocate(bytes); }
  Result<Buffer> allocate_for_transfers(size_t bytes) override {
    return note("wait allocate").allocate_for_transfers(bytes);
  }
  Result<Buffer> adopt(Buffer host, size_t bytes) override {
    return note("wait adopt").adopt(std::move(host), bytes);
  }
  Result<Weights> place(std::span<const Matrix> parts) override {
    return note("wait place").place(parts);
  }
  Status upload(std::span<const std::byte> from, void* to) override {
    return note("wait upload", to).upload(from, to);
  }
  Status download(const void* from, std::span<std::byte> to) override {
    return note("wait download", from).download(from, to);
  }
  void copy(const void* from, void* to, size_t bytes) override {
    note("copy", from, to).copy(from, to, bytes);
  }
  void embed(const Weights& table, std::span<const int32_t> ids, float* output) override {
    note("embed", output).embed(table, ids, output);
  }
  void project(const Projection& projection) override {
    note("project", projection.input, projection.output).project(projection);
  }
  void append(const Append& append) override { note("append", append.batch.qkv).append(append); }
  void attend(const Attention& attention) override {
    note("attend", attention.batch.qkv, attention.output).attend(attention);
  }
  Status repack(std::span<const Repack> jobs) override { return note("wait repack").repack(jobs); }
  Status score(const Scoring& scoring) override { return note("wait score").score(scoring); }
  Status correlate(const NormalEquations& equations) override {
    return note("wait correlate").correlate(equations);
  }
  Status finish() override { return note("wait finish").finish(); }

 private:
  Device& note(const char* call, const void* first = nullptr, const void* second = nullptr) {
    calls_.push_back(fmt::format("{} {} {}", call, first, second));
    return inner_;
  }

  Device& inner_;
  std::vector<std::string> calls_;
};

}  // namespace kvkeep
