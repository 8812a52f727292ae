#include "compress/portable/entries.h"

#include <cmath>
#include <utility>

#include "compress/compact/host_segment.h"

namespace kvkeep::portable {

using compact::HostSegment;

Result<Entries> download_entries(Device& device, std::span<const Segment> segments) {
  Entries entries;
  for (const auto& [memory, view] : segments) {
    KV_CHECK(view.format.exact() && view.position_offset == 0);
    KV_ASSIGN(const HostSegment host, HostSegment::download(device, view));
    const size_t first = entries.keys.size();
    entries.count += view.entries;
    entries.keys.resize(static_cast<size_t>(entries.count) * view.format.head_size);
    entries.values.resize(entries.keys.size());
    host.get_all(entries.keys.data() + first, entries.values.data() + first);
    for (int entry = 0; entry < view.entries; ++entry) entries.biases.push_back(host.bias(entry));
  }
  return entries;
}

Result<std::vector<Segment>> upload_entries(Device& device, std::span<const Entries> heads,
                                            SegmentFormat format) {
  std::vector<HostSegment> hosts;
  for (const Entries& head : heads)
    hosts.push_back(HostSegment::exact(format, head.keys, head.values));
  return compact::upload(device, hosts);
}

void move_positions(std::span<float> vectors, std::span<const float> frequencies, int positions) {
  if (positions == 0) return;
  const size_t half = frequencies.size();
  std::vector<float> cosines;
  std::vector<float> sines;
  for (const double frequency : frequencies) {
    cosines.push_back(static_cast<float>(std::cos(positions * frequency)));
    sines.push_back(static_cast<float>(std::sin(positions * frequency)));
  }
  for (size_t first = 0; first < vectors.size(); first += 2 * half) {
    float* low = &vectors[first];
    float* high = low + half;
    for (size_t i = 0; i < half; ++i) {
      const float before = std::exchange(low[i], low[i] * cosines[i] - high[i] * sines[i]);
      high[i] = high[i] * cosines[i] + before * sines[i];
    }
  }
}

}  // namespace kvkeep::portable
