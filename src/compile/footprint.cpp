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
  std::vector<std::pair<std::string, Buffer>> crossing;
  std::vector<Buffer> working;
  if (compiler.state_bytes() > 0) {
    const Backend& home = compiler.state_home();
    crossing.emplace_back(home.has_own_memory() ? home.name() : "host",
                          Buffer{compiler.state_bytes()});
  }
  auto call = host.calls.begin();
  int64_t now = 0;

  for (const auto& segment : path) {
    const size_t results = segment->end == Segment::End::results ? segment->operands.size() : 0;
    for (size_t i = results; i < segment->types.size(); ++i) {
      const auto home = segment->resident.find(segment->first_slot + static_cast<Slot>(i));
      crossing.emplace_back(
          home == segment->resident.end() ? "host" : backends[home->second]->name(),
          Buffer{.size = round_up(segment->types[i].bytes(), kAlignment), .first = now});
    }
    for (const Piece& piece : segment->pieces) {
      const Plan& plan = *piece.plan;
      const Description description = piece.executable->describe();
      const std::string backend = backends[piece.backend]->name();
      weights.insert(description.weights.begin(), description.weights.end());
      arenas[piece.backend] = std::max(arenas[piece.backend], plan.arena_bytes);
      scratches[piece.backend] = std::max(scratches[piece.backend], description.scratch_bytes);
      for (const Buffer& buffer : plan.buffers) {
        all.buffers.emplace_back(
            backend, Buffer{buffer.size, buffer.first + now, buffer.last + now, buffer.offset});
      }
      now += std::ssize(plan.steps);
    }
    if (segment->end == Segment::End::call) {
      const auto [kept, work] = call != host.calls.end() ? *call++ : HostUse::Each{};
      if (kept > 0) crossing.emplace_back("host", Buffer{kept, now});
      if (work > 0) working.push_back({work, now, now});
      ++now;
    }
  }

  for (const auto& weight : weights) all.weight_bytes += weight->bytes;
  all.arena_bytes = std::reduce(arenas.begin(), arenas.end());
  all.scratch_bytes = std::reduce(scratches.begin(), scratches.end());
  for (const auto& [backend, buffer] : crossing) {
    all.buffers.emplace_back(backend, Buffer{buffer.size, buffer.first,
                                             std::max(buffer.first, now - 1), all.arena_bytes});
    all.arena_bytes += buffer.size;
    all.crossing_bytes += buffer.size;
  }
  const int64_t top = all.arena_bytes;
  for (const Buffer& buffer : working) {
    all.buffers.emplace_back("host", Buffer{buffer.size, buffer.first, buffer.last, top});
    all.arena_bytes = std::max(all.arena_bytes, top + buffer.size);
  }
  return all;
}

}  // namespace rabbet
