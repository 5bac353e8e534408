#include "compile/footprint.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace rabbet {

// The pieces on one backend take turns in its arena; values that cross between pieces lie above,
// and above those what host code works in.
Footprint footprint_of(Path path, const Compiler& compiler, const HostUse& host) {
  Footprint all;
  const Backends& backends = compiler.backends();
  std::vector<int64_t> arenas(backends.size()), scratches(backends.size());
  std::set<std::shared_ptr<const Weight>> weights = host.weights;
  std::vector<Buffer> working;
  int64_t now = 0;
  // Until the end, the `last` of each counts stretches.
  std::vector<Buffer> crossing;
  std::vector<std::string> homes;
  std::vector<int64_t> ends;              // The last step of each stretch.
  std::unordered_map<Slot, size_t> made;  // The slots of this stretch, among `crossing`.
  const auto cross = [&](std::string home, int64_t bytes) {
    homes.push_back(std::move(home));
    crossing.push_back({bytes, now, std::ssize(ends)});
  };
  if (compiler.state_bytes() > 0) {
    const Backend& home = compiler.state_home();
    cross(home.has_own_memory() ? home.name() : "host", compiler.state_bytes());
    crossing.back().last = std::ssize(path);
  }
  auto call = host.calls.begin();
  for (const auto& segment : path) {
    const Outline& outline = *segment->outline;
    const size_t results = outline.end == Outline::End::results ? outline.operands.size() : 0;
    for (size_t i = results; i < segment->types.size(); ++i) {
      const Slot slot = outline.first_slot + static_cast<Slot>(i);
      const auto home = outline.resident.find(slot);
      made[slot] = crossing.size();
      cross(home == outline.resident.end() ? "host" : backends[home->second]->name(),
            round_up(segment->types[i].bytes(), kAlignment));
    }
    for (const Piece& piece : segment->pieces) {
      const Plan& plan = *piece.plan;
      const Description description = piece.executable->describe();
      const std::string backend = backends[piece.backend]->name();
      piece.executable->for_each_weight([&](const auto& weight) { weights.insert(weight); });
      arenas[piece.backend] = std::max(arenas[piece.backend], plan.arena_bytes);
      scratches[piece.backend] = std::max(scratches[piece.backend], description.scratch_bytes);
      for (const Buffer& buffer : plan.buffers) {
        all.buffers.emplace_back(
            backend, Buffer{buffer.size, buffer.first + now, buffer.last + now, buffer.offset});
      }
      now += std::ssize(plan.steps);
    }
    if (outline.end == Outline::End::call) {
      const auto [kept, work] = call != host.calls.end() ? *call++ : HostUse::Each{};
      if (kept > 0) cross("host", kept);
      if (work > 0) working.push_back({work, now, now});
      ++now;
    }
    if (outline.end != Outline::End::pause) continue;
    for (size_t i = 0; i < outline.operands.size(); ++i) {
      const auto found = made.find(outline.operands[i]);
      if (found == made.end()) continue;
      int64_t& last = crossing[found->second].last;
      last = std::max(last, std::ssize(ends) + outline.carried[i].stretches);
    }
    ends.push_back(now - 1);
    made.clear();
  }

  for (const auto& weight : weights) all.weight_bytes += weight->bytes;
  all.arena_bytes = std::reduce(arenas.begin(), arenas.end());
  all.scratch_bytes = std::reduce(scratches.begin(), scratches.end());
  ends.push_back(now - 1);
  for (Buffer& buffer : crossing)
    buffer.last = std::max(buffer.first, ends[std::min(buffer.last, std::ssize(ends) - 1)]);
  std::vector<int32_t> order(crossing.size());
  std::iota(order.begin(), order.end(), 0);
  all.crossing_bytes = ends.size() > 1 ? pack(crossing) : stack(crossing, order).height;
  for (size_t i = 0; i < crossing.size(); ++i) {
    crossing[i].offset += all.arena_bytes;
    all.buffers.emplace_back(homes[i], crossing[i]);
  }
  all.arena_bytes += all.crossing_bytes;
  const int64_t top = all.arena_bytes;
  for (const Buffer& buffer : working) {
    all.buffers.emplace_back("host", Buffer{buffer.size, buffer.first, buffer.last, top});
    all.arena_bytes = std::max(all.arena_bytes, top + buffer.size);
  }
  return all;
}

}  // namespace rabbet
