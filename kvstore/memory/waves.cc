#include "kvstore/memory/waves.h"

#include <algorithm>

namespace kvkeep {
namespace {

// Waves start small, so that the bus starts soon, and double.
constexpr uint64_t kFirstWaveBytes = uint64_t{2} << 20;
constexpr uint64_t kMaxWaveBytes = uint64_t{64} << 20;

}  // namespace

Waves::Waves(Tiers& tiers, Toward toward, Done done)
    : tiers_(tiers), toward_(toward), done_(std::move(done)), wave_bytes_(kFirstWaveBytes) {}

void Waves::add(PageMove move) {
  added_bytes_ += move.hbm.bytes();
  added_.push_back(std::move(move));
  // Two waves run while a third is added.
  const uint64_t room = std::min(tiers_.share_bytes() / 2, tiers_.hbm->blocks().limit_bytes() / 4);
  if (added_bytes_ < std::min(wave_bytes_, room)) return;
  wave_bytes_ = std::min(2 * wave_bytes_, kMaxWaveBytes);
  start();
}

void Waves::start() {
  if (added_.empty()) return;
  finish(lanes_[0]);
  std::swap(lanes_[0], lanes_[1]);
  Lane& lane = lanes_[1];
  added_bytes_ = 0;
  Result<std::shared_ptr<TransferQueue>> queue = tiers_.hbm->borrow_queue();
  if (!queue.ok()) {
    for (PageMove& move : std::exchange(added_, {})) done_(move, queue.error());
    return;
  }
  lane = {*std::move(queue), std::exchange(added_, {})};
  if (toward_ == Toward::kStore) move_pages(lane);
  cross_bus(lane);
  if (toward_ == Toward::kEngine) move_pages(lane);
}

void Waves::finish() {
  start();
  for (Lane& lane : lanes_) finish(lane);
}

void Waves::finish(Lane& lane) {
  if (!lane.queue) return;
  const Status status = lane.queue->wait();
  if (!status.ok()) tiers_.count_failure(status.error());
  for (PageMove& move : lane.moves) done_(move, status);
  lane = {};
}

void Waves::cross_bus(const Lane& lane) {
  Extent host;
  DeviceAddress device = 0;
  const auto issue = [&] {
    if (host.bytes == 0) return;
    const std::span<std::byte> bytes = tiers_.memory().subspan(host.offset, host.bytes);
    toward_ == Toward::kEngine ? lane.queue->upload(bytes, device)
                               : lane.queue->download(device, bytes);
  };
  for (const PageMove& move : lane.moves) {
    if (!move.dram) continue;
    DeviceAddress address = tiers_.hbm->address(move.hbm);
    for (const Extent& extent : move.dram.extents()) {
      // The rest of a block's last page is its own on both sides, so a copy may run over it.
      const uint64_t padded = round_up_to_page(host.bytes);
      if (host.bytes > 0 && extent.offset == host.offset + padded && address == device + padded) {
        host.bytes = padded + extent.bytes;
      } else {
        issue();
        host = extent;
        device = address;
      }
      address += extent.bytes;
    }
  }
  issue();
}

void Waves::move_pages(const Lane& lane) {
  std::vector<DeviceAddress> pages;
  for (auto move = lane.moves.begin(); move != lane.moves.end();) {
    const DeviceAddress start = tiers_.hbm->address(move->hbm);
    const size_t page_bytes = move->page_bytes;
    pages.clear();
    for (; move != lane.moves.end() && move->page_bytes == page_bytes &&
           tiers_.hbm->address(move->hbm) == start + pages.size() * page_bytes;
         ++move) {
      pages.insert(pages.end(), move->pages.begin(), move->pages.end());
    }
    toward_ == Toward::kEngine ? lane.queue->scatter(start, {pages, page_bytes})
                               : lane.queue->gather({pages, page_bytes}, start);
  }
}

}  // namespace kvkeep
