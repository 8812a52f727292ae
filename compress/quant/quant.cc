#include "compress/quant/quant.h"

#include "compress/parse_number.h"
#include "compress/quant/budget.h"
#include "compress/split.h"

namespace kvkeep {
namespace {

// docs/quantization.md has the measurements behind these.
constexpr Windows kWindows = {.first = 16, .recent = 32};

class Quant final : public Tiling {
 public:
  // `mean_bits` is 0 if all heads have `widths`.
  Quant(Widths widths, double mean_bits, Windows windows)
      : Tiling(windows), widths_(widths), mean_bits_(mean_bits) {}

  std::string text() const override {
    std::string text = mean_bits_ > 0 ? fmt::format("quant:bits={}", mean_bits_)
                                      : fmt::format("quant:k{}v{}", widths_.keys, widths_.values);
    if (windows().first != kWindows.first) text += fmt::format(",first={}", windows().first);
    if (windows().recent != kWindows.recent) text += fmt::format(",recent={}", windows().recent);
    return text;
  }

  bool calibrated() const override { return true; }

  Result<std::vector<Coding>> codings(int heads, const Calibration* calibration) const override {
    if (calibration == nullptr) return codings_for_size(heads);
    std::vector<Coding> codings = with_widths(calibration->sensitivities());
    for (int head = 0; head < heads; ++head) {
      codings[head].basis = calibration->basis(head);
      codings[head].encoder = calibration->encoder(head);
    }
    return codings;
  }

 private:
  std::vector<Coding> codings_for_size(int heads) const override {
    return with_widths(std::vector(heads, kUsualSensitivity));
  }

  std::vector<Coding> with_widths(std::span<const Sensitivity> heads) const {
    std::vector<Coding> codings;
    for (const Widths widths :
         mean_bits_ > 0 ? spread_bits(heads, mean_bits_) : std::vector(heads.size(), widths_)) {
      codings.push_back({widths});
    }
    return codings;
  }

  Widths widths_;
  double mean_bits_;
};

}  // namespace

TilingPointer parse_quant(std::string_view arguments) {
  const std::vector<std::string_view> parts = split(arguments, ',');
  const std::optional<Widths> widths = parse_widths(parts.front());
  double mean_bits = 0;
  if (!widths && !parse_number(parts.front(), "bits=", 2, 8, mean_bits)) return nullptr;

  Windows windows = kWindows;
  for (const std::string_view option : std::span(parts).subspan(1)) {
    if (!parse_number(option, "first=", 0, kMaxPosition, windows.first) &&
        !parse_number(option, "recent=", 0, kMaxPosition, windows.recent)) {
      return nullptr;
    }
  }
  return std::make_shared<Quant>(widths.value_or(Widths()), mean_bits, windows);
}

}  // namespace kvkeep
