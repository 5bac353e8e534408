#include "backend/cpu/kernel.h"

#include <algorithm>
#include <cmath>

namespace rabbet::cpu {
namespace {

// Once a step is shared, another task costs less.
constexpr double kFurtherTaskSeconds = 2e-6;
// A few tasks a thread even out cores of unequal speed.
constexpr double kAmpleTaskSeconds = 5e-6, kMostEvenTasks = 8;
// A run is cancelled between tasks, so long work gets more of them, up to a bound for each thread.
constexpr double kMostTaskSeconds = 0.05, kMostTasks = 1e4;

// What earlier steps wrote lies in the caches of all the cores. One of them fetches it slowly,
// however little it then has to compute.
constexpr double kFetchedBytesPerSecond = 1.5e10;

double fetch_seconds(const Site& site) {
  const Node& first = site.stage.prologue ? *site.stage.prologue : site.stage.anchor;
  if (first.inputs.empty() || first.as<Gather>() || first.as<GatherElements>()) return 0;
  const ValueId x = first.inputs[0];
  if (site.graph.constant(x) || site.plan.places[x].space != Place::Space::arena) return 0;
  return static_cast<double>(site.graph.type(x).bytes()) / kFetchedBytesPerSecond;
}

}  // namespace

Operand Site::operand(ValueId id) const {
  if (graph.constant(id)) return operand(graph.constant(id));
  const Place& place = plan.places[id];
  const Type& type = graph.type(id);
  Operand result(type, place.strides, Operand::kArena,
                 place.offset * static_cast<int64_t>(size_of(type.dtype)));
  result.ring = place.ring;
  if (place.space == Place::Space::arena) {
    result.offset += plan.buffers[place.root].offset;
  } else if (place.space == Place::Space::band) {
    result.base = Operand::kBand;
    result.offset += place.root;
  } else {
    const size_t before = place.space == Place::Space::output ? graph.inputs.size() : 0;
    result.base = static_cast<int>(Operand::kFirstInput + before + place.root);
  }
  return result;
}

int64_t Site::split(double seconds, int64_t most) const {
  if (stage.rows == 0 && threads > 1) seconds = std::max(seconds, fetch_seconds(*this));
  if (stage.rows > 0 || seconds < 2 * kLeastTaskSeconds) return 1;
  const double even =
      threads == 1 ? 1 : std::clamp(seconds / threads / kAmpleTaskSeconds, 1.0, kMostEvenTasks);
  const double each = std::max(even, std::min(seconds / threads / kMostTaskSeconds, kMostTasks));
  const double tasks = std::min(seconds / kFurtherTaskSeconds, threads * std::floor(each));
  return std::clamp<int64_t>(static_cast<int64_t>(tasks), 1, std::max<int64_t>(most, 1));
}

}  // namespace rabbet::cpu
