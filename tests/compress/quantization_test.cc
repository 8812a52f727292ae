#include <algorithm>
#include <cmath>
#include <numeric>

#include "compress/context.h"
#include "compress/quant/bases.h"
#include "compress/quant/budget.h"
#include "compress/quant/calibrate.h"
#include "compress/quant/model_calibration.h"
#include "compress/quant/moment.h"
#include "kernels/float16.h"
#include "kvstore/folder_store.h"
#include "tests/compress/tiny_run.h"
#include "tests/kernels/sampler.h"

namespace kvkeep {
namespace {

using reference::Entries;
using reference::Rows;
using reference::Vector;

constexpr int kSize = 64;
constexpr int kHeads = 6;

Vector as_vector(const std::vector<float>& floats) { return {floats.begin(), floats.end()}; }

std::vector<double> moment_of(const Rows& rows) {
  Moment moment(rows.front().size());
  for (const Vector& row : rows) moment.add(std::vector<float>(row.begin(), row.end()));
  return moment.mean();
}

TEST(Moments, AveragingOverPositionsEqualsTurningEveryVector) {
  constexpr int kWindow = 2000;
  const Rows vectors = reference::Sampler(1).rows(3, 16, {1, 2});
  const std::vector<float> frequencies = reference::rope_frequencies(16);
  Rows turned;
  for (int position = 0; position < kWindow; ++position) {
    for (const Vector& vector : vectors) {
      turned.push_back(reference::rope(vector, frequencies, position));
    }
  }
  const std::vector<double> expected = moment_of(turned);
  EXPECT_LT(reference::distance(averaged_over_positions(moment_of(vectors), frequencies, kWindow),
                                expected),
            0.002 * reference::norm(expected));
}

TEST(Budget, SpendsWhatItsSizeWasPredictedFromAndFavoursSensitivePlanes) {
  const auto total = [](const std::vector<Widths>& all) {
    return std::accumulate(all.begin(), all.end(), 0,
                           [](int sum, Widths one) { return sum + one.keys + one.values; });
  };
  reference::Sampler sampler(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Sensitivity> heads(1 + sampler.below(40));
    for (Sensitivity& head : heads) {
      head = {float(std::exp(4 * sampler.gaussian())), float(sampler.below(3))};
    }
    const double bits = 2 + sampler.below(61) / 10.0;
    const std::vector<Widths> widths = spread_bits(heads, bits);
    EXPECT_EQ(total(widths),
              total(spread_bits(std::vector(heads.size(), kUsualSensitivity), bits)));
    EXPECT_LE(total(widths), 2 * bits * heads.size() + 1e-6);
    EXPECT_GT(total(widths), 2 * bits * heads.size() - (bits <= 4 ? 1 : 4));
    for (size_t i = 1; i < heads.size(); ++i) {
      EXPECT_GE((heads[i].keys - heads[0].keys) * (widths[i].keys - widths[0].keys), 0);
    }
  }
}

class QuantizationTest : public TinyRun {
 protected:
  void use(const std::vector<HeadCalibration>& heads) {
    set_calibration(model_, [heads](const Model& model, const Progress& /*progress*/) {
      return calibration_on(model, encode_calibration(kSize, {}, heads));
    });
  }

  // What a policy makes of these entries, as one head's.
  Result<Entries> round_trip(std::string_view policy, const Entries& entries) {
    reference::Segment exact =
        reference::encode(entries, {kSize}, round_up(entries.keys.size(), kSlotStep));
    KvCache cache(model_);
    const Segment given{nullptr, exact.at(exact.bytes.data())};
    cache.replace(1, 0, {&given, 1});
    KV_TRY(must(Policy::parse(policy)).apply(model_, cache));
    Entries all;
    for (const SegmentView& view : views_of(cache.segments(1, 0))) {
      Entries part =
          reference::decode({{view.data, view.data + segment_bytes(view.format, view.slots)},
                             view.format,
                             view.entries,
                             view.slots,
                             0,
                             basis_of(view)});
      all.keys.insert(all.keys.end(), part.keys.begin(), part.keys.end());
      all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    }
    return all;
  }

  static Rows matrix_at(const std::byte* plane) {
    Rows rows(kSize, Vector(kSize));
    for (int cell = 0; cell < kSize * kSize; ++cell) {
      rows[cell / kSize][cell % kSize] = from_bf16(BasisLayout{kSize}.matrix().code(
          reinterpret_cast<const uint32_t*>(plane), cell / kSize, cell % kSize));
    }
    return rows;
  }

  static std::shared_ptr<const reference::Basis> basis_of(const SegmentView& view) {
    if (view.basis == nullptr) return nullptr;
    return std::make_shared<reference::Basis>(
        matrix_at(view.basis), matrix_at(view.basis + BasisLayout{kSize}.output_offset()));
  }

  static Entries in_bf16(const Entries& entries) {
    return reference::decode(
        reference::encode(entries, {kSize}, round_up(entries.keys.size(), kSlotStep)));
  }

  // The root mean square of the errors' products with `readers`.
  static double error_of(const Rows& got, const Rows& expected, const Rows& readers) {
    double sum = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      for (const Vector& reader : readers) {
        sum += std::pow(reference::dot(reader, got[i]) - reference::dot(reader, expected[i]), 2);
      }
    }
    return std::sqrt(sum / got.size() / readers.size());
  }
};

// Channels of very different sizes, queries with a large common part, and keys with Qwen2.5's bias.
TEST_F(QuantizationTest, ACalibratedBasisCutsTheErrorOfUnevenChannels) {
  reference::Sampler sampler(3);
  const Vector logs = sampler.vector(kSize), common = sampler.vector(kSize, 3);
  const auto draw = [&](int count, double power, const Vector& offset) {
    Rows rows = sampler.rows(count, kSize);
    for (Vector& row : rows) {
      for (int i = 0; i < kSize; ++i) row[i] = (row[i] + offset[i]) * std::exp(power * logs[i]);
    }
    return rows;
  };
  const Vector none(kSize);
  const Rows queries = draw(200, -1, common), outputs = draw(200, -1, none);
  const Entries entries = in_bf16({draw(256, 1, sampler.vector(kSize, 30)), draw(256, 1, none)});
  const char* policy = "quant:k2v2,first=0,recent=0";
  const Entries plain = must(round_trip(policy, entries));

  const std::vector<double> spread = moment_of(draw(500, 1, none));
  use(std::vector(kHeads, fit_bases({kSize, moment_of(draw(500, -1, common)), spread,
                                     moment_of(draw(500, -1, none)), spread, spread, spread})));
  const Entries fitted = must(round_trip(policy, entries));
  EXPECT_LT(error_of(fitted.keys, entries.keys, queries),
            error_of(plain.keys, entries.keys, queries) / 10);
  EXPECT_LT(error_of(fitted.values, entries.values, outputs),
            error_of(plain.values, entries.values, outputs) / 4);
}

TEST_F(QuantizationTest, EveryMethodKeepsConstantZeroTinyAndHugeTilesAndNamesTheLayerOfANan) {
  use(must(calibrate(model_, {random_ids(600, 1)}, 1)));
  reference::Sampler sampler(4);
  std::vector<Rows> cases = {Rows(400, Vector(kSize)), Rows(400, Vector(kSize, -1.5))};
  for (const double spread : {1e-34, 1.0, 1e5, 1e36})
    cases.push_back(sampler.rows(400, kSize, {spread}));
  // As a share of an entry's length. Rounding between the extremes leaves 0.5 of Gaussian ones.
  const std::pair<const char*, double> bounds[] = {{"quant:k2v2", 0.9},  {"quant:k3v3", 0.45},
                                                   {"quant:k8v8", 0.02}, {"kvarn:k2v2", 0.8},
                                                   {"kvarn:k4v4", 0.16}, {"oscar:k2v2", 0.8}};
  for (const auto& [policy, bound] : bounds) {
    for (const Rows& rows : cases) {
      const Entries entries = in_bf16({rows, rows});
      const Entries got = must(round_trip(policy, entries));
      double worst = 0;
      for (size_t i = 0; i < rows.size(); ++i) {
        const double error = std::max(reference::distance(got.keys[i], entries.keys[i]),
                                      reference::distance(got.values[i], entries.values[i]));
        ASSERT_TRUE(std::isfinite(error));
        worst = std::max(worst, error / (reference::norm(rows[i]) + 1e-300));
      }
      EXPECT_LE(worst, bound) << policy << " of " << rows[0][0];
    }
    Entries spoilt{cases[3], cases[3]};
    spoilt.values[130][5] = NAN;
    EXPECT_TRUE(fails_with(round_trip(policy, spoilt), ErrorCode::kInvalid, "layer 1: ")) << policy;
  }
}

TEST_F(QuantizationTest, OscarClipsAndRoundsEachRotatedToken) {
  const std::vector<HeadCalibration> heads = must(calibrate(model_, {random_ids(600, 1)}, 1));
  use(heads);
  reference::Sampler sampler(5);
  const Entries entries = in_bf16({sampler.rows(340, kSize, {1, 2}), sampler.rows(340, kSize)});
  const Entries got = must(round_trip("oscar:k2v2", entries));
  const auto basis =
      basis_of({.basis = reinterpret_cast<const std::byte*>(heads[2].oscar_basis.data())});

  const auto expect = [](const Vector& entry, const Vector& stored, const Rows& rotation,
                         int rank) {
    Vector x = reference::multiply(entry, rotation), sizes = x;
    for (double& size : sizes) size = std::abs(size);
    std::ranges::sort(sizes);
    for (double& element : x) element = std::clamp(element, -sizes[rank], sizes[rank]);
    const auto [low, high] = std::ranges::minmax(x);
    const double step = (high - low) / 3;
    const Vector found = reference::multiply(stored, rotation);
    for (int i = 0; i < kSize; ++i) {
      EXPECT_NEAR(found[i], x[i], 0.53 * step);
      EXPECT_NEAR(std::remainder(found[i] - low, step), 0, 0.03 * step);
    }
  };
  for (int i = 64; i < 340 - 256; ++i) {
    expect(entries.keys[i], got.keys[i], basis->query, 61);
    expect(entries.values[i], got.values[i], basis->value_encoder, 58);
  }
  EXPECT_EQ(outline(compressed("oscar:k2v2", 400)), "64x16 80x2 256x16");
}

TEST_F(QuantizationTest, KvarnEvensOutTokensOfAnySizeAndLeavesItsWindows) {
  reference::Sampler sampler(6);
  Rows rows = sampler.rows(256, kSize, {1e-3});
  for (size_t token = 0; token < rows.size(); token += 8) {
    for (double& element : rows[token]) element *= 2.5;
  }
  const Entries entries = in_bf16({rows, rows});
  const Entries got = must(round_trip("kvarn:k4v4", entries));
  // Without the balancing, the large tokens would double a small one's error.
  for (int token = 129; token < 256; token += 8) {
    EXPECT_LT(reference::distance(got.keys[token], entries.keys[token]),
              0.14 * reference::norm(rows[token]));
  }
  EXPECT_EQ(outline(compressed("kvarn:k4v2", 500)), "128x16 256x4 116x16");
}

TEST_F(QuantizationTest, EveryMethodPredictsItsBytesAndSealsAsGenerationGoesOn) {
  use(must(calibrate(model_, {random_ids(600, 1)}, 2)));
  for (const char* text :
       {"quant:bits=2.5", "quant:bits=5.3", "quant:k3v2", "kvarn:k4v2", "oscar:k2v2"}) {
    const Policy policy = must(Policy::parse(text));
    for (const int tokens : {1, 300, 517}) {
      EXPECT_EQ(compressed(text, tokens).bytes(), policy.predict_bytes(model_.config, tokens))
          << text;
    }
    KvCache sealed(model_);
    const Ids ids = random_ids(900, 1);
    for (size_t at = 0; at < ids.size(); at += 20) {
      feed(forward_, sealed, std::span(ids).subspan(at, 20), 0, policy.sealer(model_));
    }
    EXPECT_LT(sealed.bytes(), compressed(text, 900).bytes() + full_cache_bytes(model_.config, 128))
        << text;
    const std::vector<float> exact = ask(model_, compressed("full", 900));
    EXPECT_LT(
        reference::distance(as_vector(ask(model_, sealed)), as_vector(exact)),
        2 * reference::distance(as_vector(ask(model_, compressed(text, 900))), as_vector(exact)))
        << text;
  }
}

TEST_F(QuantizationTest, CalibrationReadsALongTextInPiecesAndRefusesAShortOne) {
  std::vector<int64_t> steps;
  const auto heads =
      must(calibrate(model_, {random_ids(2100, 1)}, 2, [&](auto, int64_t done, int64_t) {
        steps.push_back(done);
        return Status();
      }));
  EXPECT_EQ(steps.back(), 3 * 3);
  ASSERT_EQ(heads.size(), kHeads);
  for (const HeadCalibration& head : heads) {
    EXPECT_GT(head.sensitivity.keys, 0);
    EXPECT_GT(head.sensitivity.values, 0);
  }
  EXPECT_TRUE(
      fails_with(calibrate(model_, {random_ids(511, 1)}, 1), ErrorCode::kInvalid, "has 511"));
}

TEST_F(QuantizationTest, ACalibrationWithAnyFlippedBitOrOfAnotherShapeIsRefused) {
  const std::string bytes =
      encode_calibration(kSize, {7}, std::vector(kHeads, neutral_calibration(kSize)));
  EXPECT_EQ(must(calibration_origin(bytes)), Digest{7});
  reference::Sampler sampler(7);
  for (int trial = 0; trial < 128; ++trial) {
    std::string damaged = bytes;
    damaged[trial < 64 ? trial : sampler.below(bytes.size())] ^= 1 << sampler.below(8);
    EXPECT_FALSE(calibration_on(model_, damaged).ok()) << trial;
  }
  std::string newer = bytes;
  newer[8] = 2;
  const auto all = std::as_writable_bytes(std::span(newer));
  const uint64_t sum = checksum(all.subspan(64), checksum(all.first(56)));
  std::ranges::copy(std::as_bytes(std::span(&sum, 1)), all.begin() + 56);
  EXPECT_TRUE(fails_with(calibration_on(model_, newer), ErrorCode::kUnsupported, "version 2"));
  EXPECT_TRUE(
      fails_with(Calibration::copy_of(*device_, kHeads + 1, kSize, bytes), ErrorCode::kDamaged));
}

TEST_F(QuantizationTest, ContextsShareTheirBasesAndOutliveTheirCalibration) {
  const ScratchFolder folder;
  const auto store = must(open_folder_store(folder.path()));
  use(must(calibrate(model_, {random_ids(600, 1)}, 1)));
  std::map<std::string, std::vector<float>> expected;
  for (const char* policy : {"quant:k2v2", "quant:bits=3", "oscar:k2v2", "kvarn:k2v2"}) {
    KvCache cache = compressed(policy, 400);
    cache.replace(0, policy[6] == 'k', {});
    expected[policy] = ask(model_, cache);
    const ContextSummary summary =
        must(save_context(*store, {.name = policy}, {random_ids(400, 1)}, cache));
    EXPECT_EQ(summary.basis_bytes, policy[0] == 'k' ? 0 : kHeads * BasisLayout{kSize}.bytes());
  }
  EXPECT_EQ(must(store->find_record("quant:k2v2")).blocks.back(),
            must(store->find_record("quant:bits=3")).blocks.back());

  use(must(calibrate(model_, {random_ids(600, 2)}, 1)));
  std::map<std::string, LoadedContext> loaded;
  for (const auto& [policy, logits] : expected) {
    loaded.emplace(policy, must(load_context(*store, policy, model_, {})));
    EXPECT_EQ(ask(model_, loaded.at(policy).cache), logits) << policy;
  }
  const auto basis = [&](const char* name) {
    return loaded.at(name).cache.segments(2, 1)[1].view.basis;
  };
  EXPECT_EQ(basis("quant:k2v2"), basis("quant:bits=3"));
  loaded.erase("quant:bits=3");
  EXPECT_EQ(ask(model_, loaded.at("quant:k2v2").cache), expected["quant:k2v2"]);
}

}  // namespace
}  // namespace kvkeep
