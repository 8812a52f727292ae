// What each call of sidecar.proto does, apart from gRPC. Thread-safe.
#pragma once

#include <functional>
#include <mutex>

#include "base/machine.h"
#include "base/thread_pool.h"
#include "kvstore/tiered_store.h"
#include "service/arrivals.h"
#include "service/pacer.h"
#include "service/sessions.h"
#include "service/stats.h"
#include "service/wire.h"

namespace kvkeep {

class Handlers {
 public:
  Handlers(TieredStore& store, Sessions& sessions, std::function<Result<ServerStats>()> stats)
      : store_(store), sessions_(sessions), stats_(std::move(stats)) {}

  // In handlers_blocks.cc.
  Status lookup(const v1::Keys& request, v1::Count& response);
  Status hold(const v1::HoldRequest& request, v1::HoldResponse& response);
  Status recheck(const v1::Keys& request, v1::Count& response);
  Status get(const v1::Keys& request, Stream<v1::Empty, v1::GetResponse>& stream);
  Status put(Stream<v1::PutRequest, v1::Empty>& stream, v1::Outcome& response);
  Status lease(const v1::LeaseRequest& request, v1::LeaseResponse& response);
  Status release(const v1::ReleaseRequest& request);
  Status put_staged(const v1::PutStagedRequest& request, v1::Outcome& response);
  Status flush() { return store_.flush(); }
  Status pin(const v1::PinRequest& request, v1::Outcome& response);
  Status remove(const v1::Keys& request, v1::Count& response);
  Status clear(const v1::ClearRequest& request, v1::Count& response);
  Status drop_memory();
  Status stats(v1::StatsResponse& response);

  // In handlers_tiles.cc.
  static Status describe_tiles(const v1::Tiles& request, v1::TilesResponse& response);
  Status get_tiles(const v1::GetTilesRequest& request, v1::Outcome& response);

  // In handlers_pages.cc.
  Status register_pages(const v1::RegisterPagesRequest& request);
  Status get_pages(const v1::GetPagesRequest& request, v1::Outcome& response);
  Status put_pages(const v1::PutPagesRequest& request, v1::Outcome& response);

  // In handlers_records.cc.
  Status write_record(Stream<v1::WriteRecordRequest, v1::Empty>& stream);
  Status find_record(const v1::Name& request, v1::Record& response);
  Status list_records(Stream<v1::Empty, v1::Record>& stream);
  Status remove_record(const v1::Name& request);

 private:
  struct StagedBlocks {
    std::shared_ptr<Session> session;  // Keeps the blocks mapped.
    std::vector<Bytes> blocks;
    Pacer pacer;
  };

  Result<StagedBlocks> find_staged(const v1::Staged& staged, const Sizes& sizes) const;
  Result<std::vector<Status>> put_tiles(const v1::PutStagedRequest& request,
                                        std::vector<StagedPut> puts, StagedBlocks& staged);
  Status add_to_record(RecordWriter& writer, const v1::RecordBlocks& request,
                       Stream<v1::WriteRecordRequest, v1::Empty>& stream);

  TieredStore& store_;
  Sessions& sessions_;
  std::function<Result<ServerStats>()> stats_;
  Arrivals arrivals_;
  std::mutex tile_mutex_;  // Taken for a block at a time, so that no get waits out a whole put.
  ThreadPool tile_pool_{std::min(usable_cores(), kMaxTileThreads)};
};

inline Error stream_ended() { return fail(ErrorCode::kCancelled, "the client has gone"); }

}  // namespace kvkeep
