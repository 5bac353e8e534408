#include "compile/partitioner.h"

#include <fmt/ranges.h>
#include <algorithm>

#include <set>

#include "base/error.h"

namespace rabbet {
namespace {

Side side_of(const Graph& graph, const Node& node, const Backend& backend) {
  if (is_move(node)) {
    const ValueId moved = node.outputs[0];
    Map copy;
    copy.program.results = {copy.program.input(0, graph.dtype(moved))};
    return backend.supports(graph, {.anchor = {copy, {moved}, {moved}}}) ? Side::either
                                                                         : Side::rejected;
  }
  return backend.supports(graph, {.anchor = node}) ? Side::accepted : Side::rejected;
}

// Why `backend` passes on the nodes of `graph`: "opencl:0 cannot run map with float64".
std::string refusal(const Graph& graph, const Backend& backend) {
  std::set<std::string_view> types, primitives;
  for (const Node& node : graph.nodes) {
    if (node.as<HostCall>() || side_of(graph, node, backend) != Side::rejected) continue;
    primitives.insert(name_of(node.op));
    for (const ValueId id : node.inputs) types.insert(name_of(graph.dtype(id)));
    for (const ValueId id : node.outputs) types.insert(name_of(graph.dtype(id)));
    if (const Map* map = node.as<Map>()) {
      for (const Instruction& each : map->program.code) types.insert(name_of(each.dtype));
    }
  }
  if (primitives.empty()) return std::string(kHostCode);
  return fmt::format("{} cannot run {} with {}", backend.name(), fmt::join(primitives, ", "),
                     fmt::join(types, ", "));
}

// Work on constants alone, such as dequantizing weights, stays with whatever reads it.
template <class Choose>
std::vector<Side> sides_by(const Graph& graph, Choose choose) {
  const std::vector<bool> varying = varying_nodes(graph);
  std::vector<Side> sides(varying.size(), Side::either);
  for (size_t n = 0; n < sides.size(); ++n) {
    if (varying[n]) sides[n] = choose(n);
  }
  return sides;
}

bool has(std::span<const Side> sides, Side side) {
  return std::find(sides.begin(), sides.end(), side) != sides.end();
}

}  // namespace

Placer::Placer(const Options& options, std::span<const OperatorUse> operators) {
  const BackendOptions shared{options.threads, options.precision == Precision::f16};
  engines = make_engines(options.backend, shared);
  while (list_.size() < engines.size()) list_.push_back(list_.size());
  // A race holds the weights on both sides at once.
  const bool limited = options.memory_limit > 0 && options.memory_limit != Options::kNoLimit;
  if (options.backend == "auto" && engines.size() > 1 && !limited) race_.emplace();
  first_reason_ = options.backend == "auto" ? "auto found no GPU"
                  : engines.size() > 1      ? "first in the list"
                  : options.pins.empty()    ? ""
                                            : "not pinned";
  if (!engines[0].passed_over.empty()) first_reason_ = engines[0].passed_over;

  std::set<std::string_view> used;
  for (const OperatorUse& use : operators) {
    const auto by_type = options.pins.find(use.name);
    if (by_type != options.pins.end()) used.insert(by_type->first);
    for (const std::string& node : use.nodes) {
      auto pin = options.pins.find(node);
      if (pin == options.pins.end()) pin = by_type;
      if (pin == options.pins.end()) continue;
      used.insert(pin->first);
      pins_[node] = engine_for(pin->second, shared);
    }
  }
  for (const auto& [key, backend] : options.pins) {
    if (!used.contains(key)) {
      fail(Error::Kind::argument, "pin: the model has no node or operator type '{}'", key);
    }
  }
  list_.push_back(engines.size());
  engines.push_back(std::move(make_engines("reference", {})[0]));
}

size_t Placer::engine_for(const std::string& name, const BackendOptions& options) {
  if (name == "auto" || name.find(',') != std::string::npos) {
    fail(Error::Kind::argument, "pin: expected one backend, found '{}'", name);
  }
  for (size_t i = 0; i < engines.size(); ++i) {
    const std::string& known = engines[i].planning.backend;
    if (known == name || known == name + ":0") return i;
  }
  engines.push_back(std::move(make_engines(name, options)[0]));
  return engines.size() - 1;
}

void Placer::place(Part part, Segment& segment, const AddPiece& add) {
  const Slot first = segment.next_slot();
  place_pinned(std::move(part), {segment, add});
  keep_on_devices(segment, first);
}

std::optional<size_t> Placer::pin_of(const Node& node) const {
  for (const std::string_view name : node.names) {
    if (const auto pin = pins_.find(name); pin != pins_.end()) return pin->second;
  }
  return {};
}

// Takes out one backend's nodes at a time, before any pass fuses them with their neighbours.
void Placer::place_pinned(Part part, const Job& job) {
  const Graph& graph = part.graph;
  std::optional<size_t> engine;
  std::vector<Side> sides;
  if (!pins_.empty()) {
    sides = sides_by(graph, [&](size_t n) {
      const std::optional<size_t> pin = pin_of(graph.nodes[n]);
      if (!engine) engine = pin;
      if (pin) return pin == engine ? Side::accepted : Side::rejected;
      const Side side = side_of(graph, graph.nodes[n], *engines[0].backend);
      return side == Side::either ? side : Side::rejected;
    });
  }
  if (!engine) {
    if (race_) return place_measured(std::move(part), job);
    return place_on(std::move(part), list_, first_reason_, job);
  }
  const Side on_device = !engines[*engine].on_host ? Side::accepted
                         : !engines[0].on_host     ? Side::rejected
                                                   : Side::either;
  for (auto& [side, each] : split(part, sides, job.segment, on_device)) {
    side == Side::accepted ? place_on(std::move(each), Chain{*engine, list_.back()}, "pinned", job)
                           : place_pinned(std::move(each), job);
  }
}

// Host code is taken out first, since it must not run on made-up data.
void Placer::place_measured(Part part, const Job& job) {
  const std::vector<Side> calls = sides_by(part.graph, [&](size_t n) {
    return part.graph.nodes[n].as<HostCall>() ? Side::rejected : Side::accepted;
  });
  if (has(calls, Side::rejected)) {
    for (auto& [side, each] : split(part, calls, job.segment)) {
      side == Side::accepted
          ? place_measured(std::move(each), job)
          : place_on(std::move(each), Chain{list_.back()}, std::string(kHostCode), job);
    }
    return;
  }
  const auto compile = [&](const Part& trial, std::span<const Side> sides, Segment& segment) {
    const Slot first = segment.next_slot();
    place_sides(trial, sides, "", {segment, job.add});
    keep_on_devices(segment, first);
  };
  const Race::Result result = race_->run(part.graph, engines, compile);
  place_sides(part, result.sides, result.reason, job);
}

// Accepted nodes go to the list, and rejected ones to all but its first.
void Placer::place_sides(const Part& part, std::span<const Side> wanted, const std::string& reason,
                         const Job& job) {
  const auto chain = [&](Side side) { return std::span(list_).subspan(side == Side::rejected); };
  if (!has(wanted, Side::accepted) || !has(wanted, Side::rejected)) {
    return place_on(part, chain(wanted[0]), reason, job);
  }
  const std::vector<Side> sides = sides_by(part.graph, [&](size_t n) { return wanted[n]; });
  for (auto& [side, each] : split(part, sides, job.segment, Side::accepted)) {
    place_on(std::move(each), chain(side), reason, job);
  }
}

void Placer::place_on(Part part, std::span<const size_t> chain, const std::string& reason,
                      const Job& job) {
  const Engine& engine = engines[chain[0]];
  const auto add = [&](Part accepted) {
    job.add(std::move(accepted), chain[0], job.segment);
    job.segment.pieces.back().reason = reason;
  };
  part.graph = engine.backend->prepare(std::move(part.graph));

  // The last backend that was asked for may pass on only host code; the planner reports the rest.
  std::vector<Side> sides;
  for (const Node& node : part.graph.nodes) {
    const bool stays = chain.size() <= 2 && !node.as<HostCall>();
    sides.push_back(stays ? Side::accepted : side_of(part.graph, node, *engine.backend));
  }
  if (!has(sides, Side::rejected)) return add(std::move(part));
  const Side on_device = engine.on_host ? Side::either : Side::accepted;
  for (auto& [side, each] : split(part, sides, job.segment, on_device)) {
    if (side == Side::accepted) {
      add(std::move(each));
    } else {
      const std::string why = refusal(each.graph, *engine.backend);
      place_on(std::move(each), chain.subspan(1), why, job);
    }
  }
}

// Of the slots from `first` on, which only the segment's own pieces touch.
void Placer::keep_on_devices(Segment& segment, Slot first) const {
  for (const Piece& piece : segment.pieces) {
    for (const Slot slot : piece.inputs) {
      const auto home = segment.resident.find(slot);
      if (home != segment.resident.end() && home->second != piece.backend) {
        segment.resident.erase(home);
      }
    }
    for (const Slot slot : piece.outputs) {
      if (slot >= first && !engines[piece.backend].on_host) segment.resident[slot] = piece.backend;
    }
  }
}

}  // namespace rabbet
