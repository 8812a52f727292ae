// What the quantizers know of a model: a basis for each KV head, and how much each head's keys and
// values matter. docs/tile-format.md has the method and the bytes.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/result.h"
#include "kernels/device.h"

namespace kvkeep {

// The squared error that 2-bit codes add to a token's hidden state, as a share of that state.
struct Sensitivity {
  float keys = 0;
  float values = 0;
};

// For a head of which nothing is known.
inline constexpr Sensitivity kUsualSensitivity = {3, 1};

// One head's part, on the host. The matrices are as BasisLayout and BasisEncoder have them.
struct HeadCalibration {
  std::vector<uint32_t> basis;
  std::vector<float> key_encoder;
  std::vector<float> value_encoder;
  std::vector<float> key_feedback;
  std::vector<uint32_t> oscar_basis;
  Sensitivity sensitivity;
};

// `origin` is a hash of what it was made from.
std::string encode_calibration(int head_size, const Digest& origin,
                               std::span<const HeadCalibration> heads);

// Fails as Calibration::open() does, but for the shape.
Result<Digest> calibration_origin(std::string_view bytes);

// Never changes. A head is numbered layer * kv_heads + kv_head, and pointers are to device memory,
// which lasts as long as a copy of this does.
class Calibration {
 public:
  // Takes host memory that is aligned to 64 bytes. Fails with kUnsupported for a newer version,
  // and with kDamaged for anything else that isn't a calibration of this many heads of this size.
  static Result<Calibration> open(Device& device, int heads, int head_size, const Buffer& host,
                                  size_t bytes);
  static Result<Calibration> copy_of(Device& device, int heads, int head_size,
                                     std::string_view bytes);

  // Each kind of basis is one table of all heads, as KvCache wants.
  const std::byte* basis(int head) const;
  BasisEncoder encoder(int head) const;
  const std::byte* oscar_basis(int head) const;
  std::span<const Sensitivity> sensitivities() const { return sensitivities_; }

 private:
  Calibration() = default;

  const std::byte* row(int table, int head) const;

  Buffer memory_;
  int head_size_ = 0;
  std::vector<Sensitivity> sensitivities_;
};

}  // namespace kvkeep
