#include "app/export.h"

#include "app/ask.h"
#include "app/folders.h"
#include "base/machine.h"
#include "compress/archive.h"
#include "compress/portable/safetensors_file.h"
#include "compress/portable/slot_file.h"
#include "kvstore/disk/posix.h"
#include "runtime/fingerprint.h"
#include "runtime/json_value.h"
#include "runtime/mapped_file.h"

namespace kvkeep {
namespace {

Result<portable::StockCache> as_stock_cache(const OpenContext& context) {
  const std::string name = json_quoted(context.summary().name);
  if (context.summary().chunks > 0) {
    return fail(ErrorCode::kInvalid,
                "the context {} is beyond its model's window, and other engines can't choose among "
                "its chunks; compress fewer files",
                name);
  }
  Result<portable::StockCache> cache =
      portable::StockCache::of(context.cache(), context.engine().model().config);
  if (cache.ok()) return cache;
  return fail(ErrorCode::kInvalid,
              "other engines can't hold the context {}, since {}; compress it with --policy "
              "surgeon:keep=0.1,portable or --policy full",
              name, cache.error().message);
}

Result<portable::SlotLayout> slot_layout(const std::filesystem::path& like,
                                         const ModelConfig& config) {
  if (like.empty()) return portable::SlotLayout();
  KV_ASSIGN(const MappedFile saved, map_file(like));
  const Result<portable::SlotLayout> layout = portable::read_slot_layout(saved.text(), config);
  return layout.ok() ? layout : layout.error().within(like.string());
}

}  // namespace

Result<Exported> export_for_engine(Store& store, const EngineExport& request,
                                   const Progress& progress) {
  const bool slot = request.format == EngineFormat::kLlamaCpp;
  KV_TRY(check_replaceable(request.file,
                           slot ? portable::is_exported_slot : portable::is_exported_safetensors));
  KV_ASSIGN(const OpenContext context,
            OpenContext::open(store,
                              {.name = request.name,
                               .model = request.model,
                               .device = {DeviceKind::kCpu, usable_cores()},
                               .enforcement = request.enforcement},
                              progress));
  KV_ASSIGN(const portable::StockCache cache, as_stock_cache(context));
  KV_ASSIGN(const portable::SlotLayout layout, slot_layout(request.like, cache.config()));
  KV_TRY(check_host_memory(context.cache().bytes(), "the exported file"));

  KV_ASSIGN(ContextDescription stored, describe_context(store, request.name));
  if (stored.summary.recipe != context.summary().recipe) {
    return fail(ErrorCode::kInvalid, "the context {} was replaced meanwhile; export it again",
                json_quoted(request.name));
  }
  if (stored.summary.policy != context.ruling().policy) {  // The certificate gave the full cache.
    stored.summary.policy = context.ruling().policy;
    stored.summary.bytes = context.cache().bytes();
    stored.summary.basis_bytes = 0;
    stored.summary.kl = 0;
  }
  KV_ASSIGN(const auto memo_folder, fingerprint_folder());
  const Checkpoint& checkpoint = *context.engine().model().checkpoint;
  const Chat& chat = context.chat();
  KV_ASSIGN(const portable::Description description,
            portable::describe(cache, {stored, checkpoint, weights_digest(checkpoint, memo_folder),
                                       chat.tokenizer, chat.format, chat.stop_ids}));
  KV_ASSIGN(const std::string bytes, slot ? portable::encode_slot(cache, description, layout)
                                          : portable::encode_safetensors(cache, description));
  KV_TRY(replace_file(request.file, bytes));
  return Exported{std::move(stored.summary), context.ruling().reason};
}

}  // namespace kvkeep
