#include "compress/quant/calibration.h"

#include <array>
#include <cstring>
#include <utility>

#include "base/host_memory.h"

namespace kvkeep {
namespace {

constexpr std::array<char, 8> kCalibrationMagic = {'k', 'v', 'k', 'e', 'e', 'p', 'C', 'B'};
constexpr uint32_t kVersion = 1;

// The same in every version.
struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t head_size;
  uint64_t heads;
  Digest origin;
  uint64_t checksum;  // Of the heads, seeded with that of the fields above.
};
static_assert(sizeof(Header) == 64);

// After the header come these tables, each with a row for every head.
enum Table { kBases, kKeyEncoders, kValueEncoders, kFeedback, kOscarBases, kSensitivities, kEnd };

struct Layout {
  size_t heads;
  int head_size;

  size_t row_bytes(int table) const {
    if (table == kSensitivities) return sizeof(Sensitivity);
    if (table == kBases || table == kOscarBases) return BasisLayout{head_size}.bytes();
    return sizeof(float) * head_size * (head_size + (table == kFeedback));
  }
  size_t offset(Table table, size_t head = 0) const {
    size_t bytes = sizeof(Header);
    for (int before = 0; before < table; ++before) bytes += heads * row_bytes(before);
    return bytes + head * row_bytes(table);
  }
};

uint64_t checksum_of(std::string_view bytes) {
  const auto all = std::as_bytes(std::span(bytes));
  return checksum(all.subspan(sizeof(Header)), checksum(all.first(offsetof(Header, checksum))));
}

Error damaged() { return {ErrorCode::kDamaged, "it is not a whole calibration of this model"}; }

Result<Header> header_of(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) return damaged();
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.magic != kCalibrationMagic || header.checksum != checksum_of(bytes)) return damaged();
  if (header.version > kVersion) {
    return fail(ErrorCode::kUnsupported,
                "it has format version {}, and this KVKeep reads up to {}: upgrade KVKeep",
                header.version, kVersion);
  }
  return header;
}

}  // namespace

std::string encode_calibration(int head_size, const Digest& origin,
                               std::span<const HeadCalibration> heads) {
  const Layout layout{heads.size(), head_size};
  std::string bytes(layout.offset(kEnd), '\0');
  for (size_t i = 0; i < heads.size(); ++i) {
    const auto put = [&](Table table, const auto& numbers) {
      const auto row = std::as_bytes(std::span(numbers));
      KV_CHECK(row.size() == layout.row_bytes(table));
      std::memcpy(&bytes[layout.offset(table, i)], row.data(), row.size());
    };
    put(kBases, heads[i].basis);
    put(kKeyEncoders, heads[i].key_encoder);
    put(kValueEncoders, heads[i].value_encoder);
    put(kFeedback, heads[i].key_feedback);
    put(kOscarBases, heads[i].oscar_basis);
    put(kSensitivities, std::array{heads[i].sensitivity});
  }
  Header header{kCalibrationMagic, kVersion, static_cast<uint32_t>(head_size),
                heads.size(),      origin,   0};
  std::memcpy(bytes.data(), &header, sizeof header);
  header.checksum = checksum_of(bytes);
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

Result<Digest> calibration_origin(std::string_view bytes) {
  KV_ASSIGN(const Header header, header_of(bytes));
  return header.origin;
}

Result<Calibration> Calibration::open(Device& device, int heads, int head_size, const Buffer& host,
                                      size_t bytes) {
  const std::string_view text(reinterpret_cast<const char*>(host.get()), bytes);
  KV_ASSIGN(const Header header, header_of(text));
  const Layout layout{static_cast<size_t>(heads), head_size};
  if (std::cmp_not_equal(header.head_size, head_size) || bytes != layout.offset(kEnd)) {
    return damaged();
  }
  Calibration calibration;
  calibration.head_size_ = head_size;
  calibration.sensitivities_.resize(heads);
  std::memcpy(calibration.sensitivities_.data(), host.get() + layout.offset(kSensitivities),
              heads * sizeof(Sensitivity));
  KV_ASSIGN(calibration.memory_, device.adopt(host, bytes));
  return calibration;
}

Result<Calibration> Calibration::copy_of(Device& device, int heads, int head_size,
                                         std::string_view bytes) {
  KV_ASSIGN(const Buffer host, allocate_host(bytes.size()));
  std::memcpy(host.get(), bytes.data(), bytes.size());
  return open(device, heads, head_size, host, bytes.size());
}

const std::byte* Calibration::row(int table, int head) const {
  const Layout layout{sensitivities_.size(), head_size_};
  return memory_.get() + layout.offset(static_cast<Table>(table), head);
}

const std::byte* Calibration::basis(int head) const { return row(kBases, head); }

const std::byte* Calibration::oscar_basis(int head) const { return row(kOscarBases, head); }

BasisEncoder Calibration::encoder(int head) const {
  const auto floats = [&](Table table) { return reinterpret_cast<const float*>(row(table, head)); };
  return {floats(kKeyEncoders), floats(kValueEncoders), floats(kFeedback)};
}

}  // namespace kvkeep
