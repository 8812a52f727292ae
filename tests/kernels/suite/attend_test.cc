#include <string>

#include "tests/kernels/sampler.h"
#include "tests/kernels/suite/attend_check.h"

namespace kvkeep {
namespace {

constexpr int kWidths[] = {2, 3, 4, 8};

// A stored context as policies leave it: exact first tokens, a tiled body, and an exact tail.
SequenceCase context(int tokens, int key_bits = 4, int value_bits = 2) {
  return {tokens, {{4}, {200, key_bits, value_bits}, {20 + tokens}}};
}

SegmentCase in_basis(int basis, SegmentCase segment) {
  segment.basis = basis;
  return segment;
}

SegmentCase centred(KeyCentres centres, SegmentCase segment) {
  segment.key_centres = centres;
  return segment;
}

// As calibrated policies leave it.
SequenceCase calibrated(int tokens, int key_bits = 3, int value_bits = 3) {
  return {tokens,
          {centred(KeyCentres::kShared, in_basis(1, {150, key_bits, value_bits})), {20 + tokens}}};
}

void check_flat_peaked_and_edges(DeviceTest& test, AttendCase inputs) {
  for (const double spread : {0.1, 4.0}) {
    SCOPED_TRACE("logit spread " + std::to_string(spread));
    inputs.queries.spread = spread;
    check_attend(test, inputs);
  }
  SCOPED_TRACE("edges");
  inputs.edges = true;
  check_attend(test, inputs);
}

TEST_P(DeviceTest, AttendsToItsOwnEntryAlone) { check_attend(*this, {{2, 1, 64}, {{1, {{1}}}}}); }

TEST_P(DeviceTest, AttendsToExactEntries) {
  check_flat_peaked_and_edges(*this, {{6, 2, 64}, {{1, {{300}}}}});
}

TEST_P(DeviceTest, AttendsToEveryMixOfWidths) {
  for (const int key_bits : kWidths) {
    for (const int value_bits : kWidths) {
      SCOPED_TRACE("k" + std::to_string(key_bits) + "v" + std::to_string(value_bits));
      check_flat_peaked_and_edges(*this, {{4, 1, 128}, {context(1, key_bits, value_bits)}});
    }
  }
}

// Two contexts, the first with sequences that share more and less of it, and one that prefills.
TEST_P(DeviceTest, AttendsToSegmentsThatSequencesShare) {
  for (const int bits : {4, kExactBits}) {
    const std::vector<SegmentCase> first = {{4}, {260, bits, bits}, {9}, {5}};
    AttendCase inputs{{8, 2, 64},
                      {{1, first},
                       {1, {{1}}, 3},
                       {2, {{7}}, 2},
                       {5, {{6}}, 2},
                       {1, {{3}}, 1},
                       {1, {{130, bits, bits}, {2}}},
                       {1, {{2}}, 1}}};
    inputs.log_sum_exp = bits == 4;
    check_flat_peaked_and_edges(*this, inputs);
    inputs.keys.offset_spread = 20;
    check_attend(*this, inputs);
  }
}

TEST_P(DeviceTest, AttendsToSegmentsOfDifferentWidths) {
  check_flat_peaked_and_edges(
      *this, {{2, 1, 64}, {{3, {{130, 2, 8}, {40}, {77, 8, 4}, {128, 4, 2}, {3}}}}});
}

TEST_P(DeviceTest, AttendsCausallyInChunksThatCrossTiles) {
  check_flat_peaked_and_edges(*this, {{1, 1, 64}, {{140, {{140}}}}});
  check_flat_peaked_and_edges(*this, {{3, 1, 64}, {{37, {{150}}}}});
}

TEST_P(DeviceTest, AttendsWithManyQueriesToTiles) {
  for (const int bits : kWidths) {
    SCOPED_TRACE(bits);
    check_attend(*this,
                 {.shape = {3, 1, 64}, .sequences = {context(19, bits, bits)}, .queries = {2}});
  }
}

TEST_P(DeviceTest, AttendsWithAnyGroup) {
  for (const int group : {1, 2, 3, 4, 5, 6, 7, 8, 16}) {
    SCOPED_TRACE(group);
    check_attend(*this, {.shape = {2 * group, 2, 64}, .sequences = {context(1)}, .queries = {2}});
  }
  check_attend(*this, {.shape = {7, 1, 64}, .sequences = {context(11)}, .edges = true});
  check_attend(*this, {.shape = {71, 1, 16}, .sequences = {context(2)}, .edges = true});
}

void check_head_size(DeviceTest& test, int head_size) {
  SCOPED_TRACE(head_size);
  const HeadShape shape{2, 1, head_size};
  check_attend(test, {.shape = shape, .sequences = {context(1, 2, 4)}, .queries = {2}});
  check_attend(test, {.shape = shape, .sequences = {context(5, 4, 8)}, .edges = true});
  check_attend(test, {.shape = shape, .sequences = {context(2, 8, 2)}, .queries = {2}});
  check_attend(test, {.shape = shape, .sequences = {calibrated(2)}, .queries = {2}});
  check_attend(test, {.shape = shape, .sequences = {{9, {{140}}}}, .queries = {2}});
}

TEST_P(DeviceTest, AttendsWithAnyHeadSize) {
  for (const int head_size : {16, 48, 64, 80, 96, 128, 256}) check_head_size(*this, head_size);
}

TEST_P(DeviceTest, AttendsWithAWideHead) { check_head_size(*this, 576); }

TEST_P(DeviceTest, AttendsToPartialTiles) {
  for (const int entries : {1, 2, 15, 16, 17, 63, 97, 127, 128, 129}) {
    SCOPED_TRACE(entries);
    const SequenceCase sequence{1, {{entries, 2, 4}, {entries, 8, 2}, {entries, 3, 3}, {entries}}};
    check_attend(*this, {.shape = {8, 1, 64}, .sequences = {sequence}, .edges = true});
    check_attend(*this, {.shape = {1, 1, 64}, .sequences = {sequence}, .queries = {0.1}});
  }
}

TEST_P(DeviceTest, AttendsToNoSpareSlot) {
  const SegmentCase tiled{.entries = 21, .key_bits = 4, .value_bits = 4, .spare_slots = 48};
  const SegmentCase exact{.entries = 133, .spare_slots = 256};
  check_flat_peaked_and_edges(*this, {{4, 1, 64}, {{1, {tiled, exact}}, {5, {tiled, exact}}}});
}

TEST_P(DeviceTest, AttendsPastEmptySegments) {
  const SegmentCase reserved{.spare_slots = 32};
  check_attend(*this, {{2, 1, 64}, {{2, {{0}, {0, 4, 2}, {50, 4, 2}, reserved, {2}}}}});
  check_attend(*this, {.shape = {2, 1, 64}, .sequences = {{2, {{9}, {0}}}}, .causal = false});
}

TEST_P(DeviceTest, AttendsWithBiases) {
  for (const int tokens : {1, 6}) {
    const SequenceCase sequence{tokens, {{37, 16, 16, true}, {150, 4, 4, true}, {tokens}}};
    check_flat_peaked_and_edges(*this, {{3, 1, 64}, {sequence}});
  }
  check_flat_peaked_and_edges(*this, {{3, 1, 64}, {{6, {{140, 16, 16, true}, {6}}}}});
}

TEST_P(DeviceTest, AttendsToMovedSegments) {
  for (const int head_size : {64, 80}) {
    const SequenceCase mixed{
        3, {{30, 16, 16, false, 7}, {140, 4, 2, false, 5000}, {20, 8, 8, true, -300}, {5}}};
    const SequenceCase exact{5, {{30, 16, 16, false, 100000}, {5}}};
    check_flat_peaked_and_edges(*this, {{2, 1, head_size}, {mixed, exact}});
  }
}

TEST_P(DeviceTest, AttendsInEachHeadsBasis) {
  for (const int tokens : {1, 19}) {
    const SequenceCase sequence{tokens, {{4}, in_basis(1, {200, 2, 2}), {20 + tokens}}};
    check_flat_peaked_and_edges(*this, {{6, 2, 64}, {sequence}});
  }
  check_attend(
      *this,
      {.shape = {2, 1, 128}, .sequences = {{3, {in_basis(1, {140, 8, 8})}}}, .causal = false});
}

// As when contexts of different calibrations are joined, and moved.
TEST_P(DeviceTest, AttendsToSegmentsOfDifferentBases) {
  const SequenceCase joined{2,
                            {in_basis(1, {130, 8, 8}),
                             in_basis(2, {70, 4, 3}),
                             {9},
                             in_basis(2, {40, 8, 8}),
                             {50, 8, 4},
                             in_basis(1, {30, 8, 2, true, 700}),
                             in_basis(1, {60, 8, 8}),
                             in_basis(3, {0, 4, 4}),
                             {2}}};
  check_flat_peaked_and_edges(*this, {{4, 2, 64}, {joined, context(1), {1, {{70}}}}});
}

// As a long answer leaves a head.
TEST_P(DeviceTest, AttendsToManySegmentsOfOneBasis) {
  SequenceCase sequence{1, std::vector(40, in_basis(1, {kTileSlots, 3, 2}))};
  sequence.segments.push_back({77});
  check_flat_peaked_and_edges(*this, {{3, 1, 32}, {sequence}});
}

TEST_P(DeviceTest, AttendsToEveryFormOfKeyCentres) {
  for (const int tokens : {1, 7}) {
    const SequenceCase sequence{tokens,
                                {{20, 8, 8},
                                 centred(KeyCentres::kPerSlot, {140, 8, 8, true}),
                                 centred(KeyCentres::kShared, {130, 4, 8}),
                                 centred(KeyCentres::kPerSlot, in_basis(1, {150, 2, 2})),
                                 in_basis(1, {30, 8, 8}),
                                 centred(KeyCentres::kShared, in_basis(1, {40, 8, 4, true, 90})),
                                 {tokens}}};
    check_flat_peaked_and_edges(
        *this, {.shape = {2, 1, 64}, .sequences = {sequence}, .keys = {.offset_spread = 1}});
  }
}

TEST_P(DeviceTest, AttendsInARaggedBatch) {
  check_flat_peaked_and_edges(
      *this, {{4, 2, 64}, {context(1), {13, {{13}}}, {1, {{1}}}, context(3, 2, 8), {1, {{260}}}}});
}

TEST_P(DeviceTest, AttendsWithoutCausality) {
  const SequenceCase tiled_last{7, {{20}, {140, 4, 2, true, 11}}};
  const SequenceCase more_tokens_than_entries{10, {{3}}};
  check_flat_peaked_and_edges(
      *this,
      {.shape = {2, 1, 64}, .sequences = {tiled_last, more_tokens_than_entries}, .causal = false});
}

TEST_P(DeviceTest, AttendsWithoutReportingLogSumExp) {
  check_attend(*this, {.shape = {2, 1, 64}, .sequences = {context(2)}, .log_sum_exp = false});
}

// One head and one token leave a device nothing to share out but the entries.
TEST_P(DeviceTest, AttendsToALongSequenceInParts) {
  check_flat_peaked_and_edges(*this, {{4, 1, 32}, {{1, {{16}, {3000, 4, 2}, {700}}}}});
  check_attend(*this, {.shape = {2, 1, 32}, .sequences = {{3, {{2561}}}}, .edges = true});
}

// Keys of norm 800, as Qwen2.5's bias makes them. With such queries too, logits overflow fp16.
TEST_P(DeviceTest, AttendsToKeysWithAHugeBias) {
  for (const int bits : kWidths) {
    SCOPED_TRACE(bits);
    AttendCase inputs{.shape = {7, 1, 128},
                      .sequences = {{1, {{256, bits, 4}}}},
                      .causal = false,
                      .keys = {.offset_spread = 70}};
    check_attend(*this, inputs);
    inputs.queries.offset_spread = 70;
    inputs.sequences = {context(2, bits, 4), calibrated(1, bits, 4)};
    check_attend(*this, inputs);
  }
}

TEST_P(DeviceTest, AttendsToValuesOfAnyMagnitude) {
  for (const double spread : {1e-25, 1e5, 1e30}) {
    SCOPED_TRACE(spread);
    check_attend(*this, {.shape = {2, 1, 64},
                         .sequences = {context(1), {5, {{40}}}, calibrated(1)},
                         .values = {spread, spread}});
  }
}

TEST_P(DeviceTest, AttendsToKeysOfAnyMagnitude) {
  for (const double spread : {1e-12, 1e12}) {
    SCOPED_TRACE(spread);
    check_attend(*this, {.shape = {2, 1, 64},
                         .sequences = {context(1), {5, {{40}}}, calibrated(1)},
                         .queries = {1 / spread},
                         .keys = {spread}});
  }
}

TEST_P(DeviceTest, AttendsToConstantAndZeroTiles) {
  const std::vector<SequenceCase> sequences{context(1), context(2, 8, 8), calibrated(1)};
  check_attend(*this,
               {.shape = {2, 1, 64}, .sequences = sequences, .keys = {0, 1}, .values = {0, 1}});
  check_attend(*this, {.shape = {2, 1, 64}, .sequences = sequences, .keys = {0}, .values = {0}});
  check_attend(*this, {.shape = {2, 1, 64}, .sequences = sequences, .queries = {0}});
}

TEST_P(DeviceTest, AttendsWithoutOverflowingIntegers) {
  for (const int bits : kWidths) {
    check_attend(*this, {.shape = {2, 1, 64},
                         .sequences = {{1, {{128, bits, bits}}}},
                         .causal = false,
                         .queries = {0},
                         .largest_codes = true});
  }
}

// Most weights are far below the smallest float.
TEST_P(DeviceTest, AttendsWithExtremeLogits) {
  check_attend(
      *this,
      {.shape = {2, 1, 64}, .sequences = {context(1, 8, 4), {9, {{150}}}}, .queries = {100}});
}

TEST_P(DeviceTest, AttendsInRandomBatches) {
  reference::Sampler sampler(7);
  for (int round = 0; round < 8; ++round) {
    SCOPED_TRACE(round);
    const int kv_heads = 1 + sampler.below(2);
    AttendCase inputs{
        .shape = {kv_heads * (1 + sampler.below(7)), kv_heads, 16 * (1 + sampler.below(8))},
        .queries = {1.0 + sampler.below(3)},
        .edges = round % 2 == 0};
    for (int sequence = sampler.below(2); sequence >= 0; --sequence) {
      SequenceCase& added = inputs.sequences.emplace_back(SequenceCase{1 + sampler.below(4)});
      for (int segment = sampler.below(3); segment > 0; --segment) {
        added.segments.push_back({sampler.below(200), kWidths[sampler.below(4)],
                                  kWidths[sampler.below(4)], sampler.below(2) == 0,
                                  9 * sampler.below(3), 16 * sampler.below(2), sampler.below(3),
                                  static_cast<KeyCentres>(sampler.below(3))});
      }
      added.segments.push_back({added.tokens + sampler.below(140)});
    }
    check_attend(*this, inputs);
  }
}

}  // namespace
}  // namespace kvkeep
