#include "compress/tiled_blocks.h"

#include <algorithm>
#include <array>
#include <map>

#include "compress/quant/tiling.h"
#include "kernels/cpu/expand.h"
#include "kernels/cpu/memory.h"
#include "kernels/float16.h"
#include "kvstore/store.h"

namespace kvkeep {
namespace {

// Raise it with any change to the bytes of a tile or of a block. Older blocks then miss.
constexpr int kFormat = 1;
constexpr int kLargestHead = 256;

template <class... Parts>
Error unsupported(fmt::format_string<Parts...> text, Parts&&... parts) {
  return Error{ErrorCode::kUnsupported, fmt::format(text, std::forward<Parts>(parts)...)};
}

Result<SegmentFormat> parse_format(std::string_view policy) {
  constexpr std::string_view kMethod = "quant:";
  if (policy.starts_with(kMethod)) {
    const std::optional<Widths> widths = parse_widths(policy.substr(kMethod.size()));
    if (widths) return quantized({}, widths->keys, widths->values);
  }
  return unsupported("blocks take quant:kNvM with N and M each 2, 3, 4 or 8, and not {:?}", policy);
}

const std::vector<uint16_t>& bf16_of_fp16() {
  static const std::vector<uint16_t> table = [] {
    std::vector<uint16_t> all(1 << 16);
    for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = to_bf16(from_fp16(bits));
    return all;
  }();
  return table;
}

// Fills the leading rows and columns of an exact plane. Element [r][c] is at rows[r] + columns[c].
void gather_plane(const uint16_t* from, std::span<const uint32_t> rows,
                  std::span<const uint32_t> columns, DataType type, PlaneLayout layout,
                  std::byte* plane) {
  const auto fill = [&](const auto& convert) {
    for (size_t row = 0; row < rows.size(); row += 2) {
      const uint16_t* even = from + rows[row];
      const uint16_t* odd = from + rows[std::min(row + 1, rows.size() - 1)];
      uint32_t* words = reinterpret_cast<uint32_t*>(plane) + layout.word_index(row, 0);
      for (const uint32_t column : columns) {
        *words++ = convert(even[column]) | convert(odd[column]) << 16;
      }
    }
  };
  if (type == DataType::kBf16) return fill([](uint16_t bits) -> uint32_t { return bits; });
  fill([table = bf16_of_fp16().data()](uint16_t bits) -> uint32_t { return table[bits]; });
}

}  // namespace

Result<TiledBlocks> TiledBlocks::make(const TileChoice& choice) {
  TiledBlocks blocks;
  KV_ASSIGN(blocks.format_, parse_format(choice.policy));
  if (choice.dtype != "bfloat16" && choice.dtype != "float16") {
    return unsupported("tiles are made of bfloat16 or float16, and not {:?}", choice.dtype);
  }
  blocks.type_ = choice.dtype == "float16" ? DataType::kF16 : DataType::kBf16;
  KV_TRY(blocks.read_axes(choice));
  if (blocks.stored_bytes() >= blocks.block_bytes_) {
    return unsupported("a block of {} tokens would be no smaller under {}",
                       blocks.page_.size * blocks.token_.size, choice.policy);
  }
  std::string axes;
  for (const auto& [name, size] : choice.axes) axes += fmt::format("{}={} ", name, size);
  blocks.namespace_key_ = root_key({{"tiled blocks", std::to_string(kFormat)},
                                    {"policy", choice.policy},
                                    {"dtype", choice.dtype},
                                    {"axes", axes},
                                    {"keys", choice.transposed_keys ? "transposed" : "as values"}});
  return blocks;
}

Status TiledBlocks::read_axes(const TileChoice& choice) {
  Dimension kv, channel;
  std::map<std::string, Dimension*> unread = {{"layer", &layer_}, {"page", &page_},
                                              {"kv", &kv},        {"head", &head_},
                                              {"token", &token_}, {"channel", &channel}};
  size_t elements = 1;
  for (auto axis = choice.axes.rbegin(); axis != choice.axes.rend(); ++axis) {
    const auto dimension = unread.extract(axis->name);
    if (!dimension) {
      return unsupported(
          "the axis {:?} is repeated, or not layer, page, kv, head, token or channel", axis->name);
    }
    *dimension.mapped() = {static_cast<int>(axis->size), elements};
    elements *= axis->size;
    KV_TRY(check_block_size(2 * elements));
  }
  for (const char* name : {"kv", "token", "channel"}) {
    if (unread.contains(name)) return unsupported("the layout has no axis \"{}\"", name);
  }
  if (kv.size != 2) return unsupported("the axis \"kv\" has the size 2, and not {}", kv.size);
  if (channel.size % kSlotStep != 0 || channel.size > kLargestHead) {
    return unsupported("a head has a multiple of {} channels up to {}, and not {}", kSlotStep,
                       kLargestHead, channel.size);
  }
  const std::string& last = choice.axes.back().name;
  if (last != "channel" && last != "token") {
    return unsupported("the last axis is \"channel\" or \"token\", and not {:?}", last);
  }
  keys_ = {0, token_.stride, channel.stride};
  values_ = {kv.stride, token_.stride, channel.stride};
  if (choice.transposed_keys) {
    if (last != "channel" || choice.axes.end()[-2].name != "token") {
      return unsupported("transposed keys need the axes to end in \"token\", \"channel\"");
    }
    keys_ = {0, 1, static_cast<size_t>(token_.size)};
  }
  format_.head_size = channel.size;
  block_bytes_ = 2 * elements;
  return {};
}

size_t TiledBlocks::stored_bytes() const {
  return parts() * segment_bytes(format_, round_up(page_.size * token_.size, kSlotStep));
}

size_t TiledBlocks::offset_of(int part) const {
  return part / head_.size * layer_.stride + part % head_.size * head_.stride;
}

SegmentView TiledBlocks::segment_of(const std::byte* stored, int part) const {
  const int tokens = page_.size * token_.size;
  return {.data = const_cast<std::byte*>(stored) + stored_bytes() / parts() * part,
          .format = format_,
          .entries = tokens,
          .slots = round_up(tokens, kSlotStep)};
}

void TiledBlocks::gather(const uint16_t* head, const SegmentView& exact) const {
  std::array<uint32_t, kTileSlots> slots;
  std::array<uint32_t, kLargestHead> channels;
  for (int tile = 0; tile < exact.used_tiles(); ++tile) {
    const auto used_slots =
        std::span(slots).first(std::min(kTileSlots, exact.entries - tile * kTileSlots));
    const auto used_channels = std::span(channels).first(format_.head_size);
    const auto locate = [&](const Plane& plane) {
      for (int token = tile * kTileSlots; uint32_t & slot : used_slots) {
        slot = token / token_.size * page_.stride + token % token_.size * plane.token_stride;
        ++token;
      }
      for (size_t i = 0; i < used_channels.size(); ++i) channels[i] = i * plane.channel_stride;
      return head + plane.offset;
    };
    const TileLayout layout = exact.tile_layout(tile);
    std::byte* const data = exact.tile_data(tile);
    gather_plane(locate(keys_), used_channels, used_slots, type_, layout.keys(), data);
    gather_plane(locate(values_), used_slots, used_channels, type_, layout.values(),
                 data + layout.values_offset());
  }
}

Status TiledBlocks::pack(const std::byte* block, std::byte* stored, ThreadPool& pool) const {
  std::vector<Status> results(parts());
  pool.run(parts(), [&](int part, int /*thread*/) {
    thread_local const std::unique_ptr<Device> device = cpu::make_device(1);
    thread_local cpu::Scratch scratch;
    Repack job{.source = segment_of(stored, part), .target = segment_of(stored, part)};
    job.source.format = {.head_size = format_.head_size};
    const size_t floats = segment_bytes(job.source.format, job.source.slots) / sizeof(float);
    job.source.data = reinterpret_cast<std::byte*>(scratch.floats(floats));
    gather(reinterpret_cast<const uint16_t*>(block) + offset_of(part), job.source);
    results[part] = device->repack({&job, 1});
  });
  for (const Status& result : results) KV_TRY(result);
  return {};
}

void TiledBlocks::unpack(const std::byte* stored, std::byte* block, ThreadPool& pool) const {
  pool.run(parts(), [&](int part, int /*thread*/) {
    for (int page = 0; page < page_.size; ++page) {
      const auto table = [&](const Plane& plane) {
        return cpu::EntryTable{block + 2 * (offset_of(part) + page * page_.stride + plane.offset),
                               type_, static_cast<ptrdiff_t>(plane.token_stride),
                               static_cast<ptrdiff_t>(plane.channel_stride)};
      };
      cpu::expand({segment_of(stored, part), page * token_.size, token_.size, table(keys_),
                   table(values_)});
    }
  });
}

}  // namespace kvkeep
