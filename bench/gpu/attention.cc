#include "bench/gpu/attention.h"

#include "tests/kernels/sampler.h"

namespace kvkeep {
namespace {

constexpr int kFirstExact = 16;
constexpr int kRecentExact = 32;
constexpr size_t kColdBytes = 400 << 20;
constexpr int kFewestCalls = 16;

// A segment of any length, made of the same few random tiles again and again. Its basis, if
// it is tiled, follows them.
class RepeatedSegment {
 public:
  RepeatedSegment(reference::Sampler& sampler, SegmentFormat format, int entries)
      : format_(format), entries_(entries) {
    const auto basis = format.exact() ? nullptr : sampler.basis(format.head_size);
    for (const int count :
         {std::min(entries, kPeriod), entries > kPeriod ? entries % kPeriod : 0}) {
      if (count == 0) continue;
      const auto part = reference::encode(
          {sampler.rows(count, format.head_size), sampler.rows(count, format.head_size)}, format,
          count, basis);
      const int repeats = parts_.empty() ? entries / count : 1;
      parts_.emplace_back(reference::decode(part), repeats);
      for (int i = 0; i < repeats; ++i)
        bytes_.insert(bytes_.end(), part.bytes.begin(), part.bytes.end());
    }
    if (basis) bytes_.insert(bytes_.end(), basis->bytes.begin(), basis->bytes.end());
  }

  const std::vector<std::byte>& bytes() const { return bytes_; }
  SegmentView at(std::byte* data) const {
    const std::byte* basis = format_.exact() ? nullptr : data + segment_bytes(format_, entries_);
    return {data, format_, entries_, entries_, 0, basis};
  }

  void add_to(reference::Attention& attention, const reference::Vector& query) const {
    for (const auto& [entries, repeats] : parts_) {
      for (int i = 0; i < repeats; ++i) attention.add(query, entries, entries.keys.size());
    }
  }

 private:
  static constexpr int kPeriod = 4 * kTileSlots;

  SegmentFormat format_;
  int entries_;
  std::vector<std::pair<reference::Entries, int>> parts_;
  std::vector<std::byte> bytes_;
};

std::vector<RepeatedSegment> make_head(reference::Sampler& sampler, const AttentionCase& inputs) {
  const SegmentFormat exact{static_cast<int16_t>(inputs.shape.head_size)};
  if (inputs.key_bits == kExactBits) return {{sampler, exact, inputs.entries}};
  const SegmentFormat body = quantized(exact, inputs.key_bits, inputs.value_bits);
  return {{sampler, exact, kFirstExact},
          {sampler, body, inputs.entries - kFirstExact - kRecentExact},
          {sampler, exact, kRecentExact}};
}

// Compares the batch's last query, which sees every entry, with the reference.
Status check(Device& device, const Attention& attention, const std::vector<float>& qkv,
             const std::vector<RepeatedSegment>& head) {
  const HeadShape shape = attention.batch.shape;
  const size_t size = shape.head_size;
  const size_t token = attention.batch.tokens - 1;
  const float* query = &qkv[token * shape.qkv_width() + (shape.query_heads - 1) * size];
  reference::Attention expected;
  for (const RepeatedSegment& segment : head) segment.add_to(expected, {query, query + size});
  std::vector<float> output(size);
  KV_TRY(device.download(attention.output + ((token + 1) * shape.query_heads - 1) * size,
                         std::as_writable_bytes(std::span(output))));
  const double error = reference::distance({output.begin(), output.end()}, expected.output()) /
                       reference::norm(expected.output());
  if (error < 0.01) return {};
  return fail(ErrorCode::kInvalid, "attention is off by {} of its size", error);
}

}  // namespace

Result<Measured> measure_attention(Device& device, const AttentionCase& inputs) {
  const HeadShape shape = inputs.shape;
  reference::Sampler sampler(1);
  const std::vector<RepeatedSegment> head = make_head(sampler, inputs);
  std::vector<std::byte> head_bytes;
  for (const RepeatedSegment& segment : head) {
    head_bytes.insert(head_bytes.end(), segment.bytes().begin(), segment.bytes().end());
  }
  const size_t stride = (head_bytes.size() + 255) / 256 * 256;
  const size_t heads = inputs.batch * shape.kv_heads;
  const size_t caches = kColdBytes / (heads * stride) + 1;
  KV_ASSIGN(const Buffer memory, device.allocate(caches * heads * stride));
  KV_TRY(device.upload(head_bytes, memory.get()));

  std::vector<SegmentView> views;
  views.reserve(caches * heads * head.size());
  std::vector<HeadBatch> batches;
  for (size_t i = 0; i < caches * heads; ++i) {
    std::byte* data = memory.get() + i * stride;
    if (i > 0) device.copy(memory.get(), data, head_bytes.size());
    for (const RepeatedSegment& segment : head) {
      views.push_back(segment.at(data));
      data += segment.bytes().size();
    }
    const int index = i % heads;
    batches.push_back({index % shape.kv_heads, index / shape.kv_heads * inputs.tokens,
                       inputs.tokens, inputs.entries - inputs.tokens,
                       std::span(views).last(head.size())});
  }

  const int tokens = inputs.batch * inputs.tokens;
  const reference::Vector drawn = sampler.vector(tokens * shape.qkv_width(), 2);
  const std::vector<float> qkv(drawn.begin(), drawn.end());
  KV_ASSIGN(const Buffer input, device.allocate(qkv.size() * sizeof(float)));
  KV_ASSIGN(const Buffer output, device.allocate(qkv.size() * sizeof(float)));
  KV_TRY(device.upload(std::as_bytes(std::span(qkv)), input.get()));
  Attention attention{.batch = {shape, tokens, reinterpret_cast<float*>(input.get())},
                      .output = reinterpret_cast<float*>(output.get())};

  const size_t calls = std::max<size_t>(caches, kFewestCalls);
  KV_ASSIGN(const double seconds, median_seconds(9, [&] {
              for (size_t call = 0; call < calls; ++call) {
                attention.batch.heads = std::span(batches).subspan(call % caches * heads, heads);
                device.attend(attention);
              }
              return seconds_of([&] { return device.finish(); });
            }));
  KV_TRY(check(device, attention, qkv, head));
  return Measured{seconds / calls, static_cast<double>(heads * head_bytes.size())};
}

}  // namespace kvkeep
