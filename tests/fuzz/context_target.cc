// An input is an exported file, or else a record's manifest and blocks. The second form gets right
// checksums, as a file that was made to harm would have, so that changes reach the decoders.
#include "compress/archive.h"
#include "compress/chunked.h"
#include "compress/context_record.h"
#include "compress/fields.h"
#include "compress/policy.h"
#include "compress/quant/model_calibration.h"
#include "kernels/cpu/device.h"
#include "tests/fuzz/memory_store.h"
#include "tests/fuzz/targets.h"
#include "tests/runtime/support/logits.h"

namespace kvkeep {
namespace {

constexpr std::string_view kName = "notes";

const Model& model() {
  static const std::unique_ptr<Device> device = cpu::make_device(1);
  static const Model tiny = [] {
    Model made =
        *random_model(*device, {.family = "llama",
                                .layers = 2,
                                .hidden_size = 32,
                                .mlp_size = 32,
                                .vocabulary = 96,
                                .window = 1024,
                                .heads = {.query_heads = 1, .kv_heads = 1, .head_size = 32},
                                .rope = plain_rope(32, 10000),
                                .norm_epsilon = 1e-5F});
    set_neutral_calibration(made);
    return made;
  }();
  return tiny;
}

Status write(RecordWriter& writer, const char* policy, int tokens) {
  Forward forward(model());
  KvCache cache(model());
  const Ids ids = random_ids(tokens, 1);
  feed(forward, cache, ids, 0);
  KV_TRY(Policy::parse(policy)->apply(model(), cache));
  KV_TRY(write_context(writer, {.policy = policy}, {ids, {"a.md", "b.md"}, "origin"}, cache));
  return {};
}

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  MemoryStore store;
  const ScratchFolder folder;
  const auto add_both_forms = [&] {
    const Record record = *store.find_record(kName);
    std::vector parts = {record.manifest};
    for (const BlockRef& block : record.blocks) parts.push_back(*read_blocks(store, {&block, 1}));
    inputs.push_back(join_parts(parts));
    KV_CHECK(export_context(store, kName, folder.path() / "file", no_progress).ok());
    inputs.push_back(contents_of(folder.path() / "file"));
  };
  for (const auto& [policy, tokens] : {std::pair("full", 3), std::pair("quant:k4v2", 170)}) {
    KV_CHECK(write(**store.begin_record(kName), policy, tokens).ok());
    add_both_forms();
  }
  const auto make = [](RecordWriter& writer) { return write(writer, "full", 2); };
  const ChunkOrder orders[] = {{Key{1}, {}, 2, make}, {Key{2}, {"a.md"}, 2, make}};
  KV_CHECK(
      save_chunks(store, {.name = std::string(kName)}, {{}, {"a.md"}}, "index", orders, no_progress)
          .ok());
  add_both_forms();
  return inputs;
}

Result<KvCache> load(Store& store, const ContextSummary& summary) {
  if (summary.chunks == 0) {
    KV_ASSIGN(LoadedContext loaded, load_context(store, kName, model(), summary.fingerprint));
    return std::move(loaded.cache);
  }
  const auto first = [](const Catalog&, std::string_view) { return std::vector<size_t>{1}; };
  KV_ASSIGN(LoadedChunks loaded, load_chunks(store, kName, model(), summary.fingerprint, first));
  return std::move(loaded.cache);
}

Status run(std::string_view input) {
  static const ScratchFolder folder;
  MemoryStore store;
  const std::vector<std::string_view> parts = split_parts(input, 1);
  if (parts.size() == 1) {
    const auto name = [](const std::string&) { return std::string(kName); };
    KV_TRY(import_context(store, rewrite(folder, "file", input), name, no_progress));
  } else {
    const std::unique_ptr<RecordWriter> writer = *store.begin_record(kName);
    for (const std::string_view block : std::span(parts).subspan(1)) {
      KV_TRY(writer->add(std::array{bytes_of(block)}));
    }
    KV_TRY(writer->commit(parts[0]));
  }
  KV_ASSIGN(const ContextDescription description, describe_context(store, kName));
  KV_ASSIGN(KvCache cache, load(store, description.summary));
  // Attention reads every byte that the segments claim.
  static Forward forward(model());
  try {
    feed(forward, cache, Ids{1});
  } catch (const std::runtime_error& error) {
    return Error{ErrorCode::kInvalid, error.what()};
  }
  return {};
}

}  // namespace

const FuzzTarget kContextTarget{"context", seeds, run};

}  // namespace kvkeep
