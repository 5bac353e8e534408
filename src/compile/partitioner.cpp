#include "compile/partitioner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace rabbet {
namespace {

Side side_of(const Graph& graph, const Node& node, const Backend& backend) {
  if (is_move(node) || node.as<Again>()) {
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

Partitioner::Partitioner(const Options& options, std::span<const OperatorUse> operators) {
  const BackendOptions shared{options.threads, options.precision};
  OpenedBackends opened = open_backends(options.backend, shared);
  backends = std::move(opened.backends);
  while (list_.size() < backends.size()) list_.push_back(list_.size());
  // Measuring holds the weights on both sides at once.
  const bool limited = options.memory_limit > 0 && options.memory_limit != Options::kNoLimit;
  if (options.backend == "auto" && backends.size() > 1 && !limited) auto_placement_.emplace();
  first_reason_ = options.backend == "auto" ? "auto found no GPU"
                  : backends.size() > 1     ? "first in the list"
                  : options.pins.empty()    ? ""
                                            : "not pinned";
  if (!opened.passed_over.empty()) first_reason_ = opened.passed_over;

  std::set<std::string_view> used;
  for (const OperatorUse& use : operators) {
    const auto by_type = options.pins.find(use.name);
    if (by_type != options.pins.end()) used.insert(by_type->first);
    for (const std::string& node : use.nodes) {
      auto pin = options.pins.find(node);
      if (pin == options.pins.end()) pin = by_type;
      if (pin == options.pins.end()) continue;
      used.insert(pin->first);
      pins_[node] = backend_named(pin->second, shared);
    }
  }
  for (const auto& [key, backend] : options.pins) {
    if (!used.contains(key)) {
      fail(Error::Kind::argument, "pin: the model has no node or operator type '{}'", key);
    }
  }
  list_.push_back(backends.size());
  backends.push_back(std::move(open_backends("reference", {}).backends[0]));
}

size_t Partitioner::backend_named(const std::string& name, const BackendOptions& options) {
  if (name == "auto" || name.find(',') != std::string::npos) {
    fail(Error::Kind::argument, "pin: expected one backend, found '{}'", name);
  }
  for (size_t i = 0; i < backends.size(); ++i) {
    const std::string known = backends[i]->name();
    if (known == name || known == name + ":0") return i;
  }
  backends.push_back(std::move(open_backends(name, options).backends[0]));
  return backends.size() - 1;
}

std::shared_ptr<const void> Partitioner::place(Subgraph subgraph, Outline& outline,
                                               const AddPiece& add,
                                               const AutoPlacement::Compile& compile) {
  auto winners = std::make_shared<std::vector<std::shared_ptr<const Segment>>>();
  const Slot first = outline.next_slot();
  place_pinned(std::move(subgraph), {outline, add, compile, *winners});
  keep_on_devices(outline, first);
  return winners;
}

std::optional<size_t> Partitioner::pin_of(const Node& node) const {
  for (const std::string_view name : node.names) {
    if (const auto pin = pins_.find(name); pin != pins_.end()) return pin->second;
  }
  return {};
}

// Takes out one backend's nodes at a time, before any pass fuses them with their neighbours.
void Partitioner::place_pinned(Subgraph subgraph, const Destination& to) {
  const Graph& graph = subgraph.graph;
  std::optional<size_t> pinned;
  std::vector<Side> sides;
  if (!pins_.empty()) {
    sides = sides_by(graph, [&](size_t n) {
      const std::optional<size_t> pin = pin_of(graph.nodes[n]);
      if (!pinned) pinned = pin;
      if (pin) return pin == pinned ? Side::accepted : Side::rejected;
      const Side side = side_of(graph, graph.nodes[n], *backends[0]);
      return side == Side::either ? side : Side::rejected;
    });
  }
  if (!pinned) {
    if (auto_placement_) return place_measured(std::move(subgraph), to);
    return place_on(std::move(subgraph), list_, first_reason_, to);
  }
  const Side on_device = backends[*pinned]->has_own_memory() ? Side::accepted
                         : backends[0]->has_own_memory()     ? Side::rejected
                                                             : Side::either;
  for (auto& [side, each] : split(subgraph, sides, to.outline, on_device)) {
    if (side == Side::accepted) {
      place_on(std::move(each), Fallbacks{*pinned, list_.back()}, "pinned", to);
    } else {
      place_pinned(std::move(each), to);
    }
  }
}

// Host code is taken out first, since it must not run on made-up data.
void Partitioner::place_measured(Subgraph subgraph, const Destination& to) {
  const std::vector<Side> calls = sides_by(subgraph.graph, [&](size_t n) {
    return subgraph.graph.nodes[n].as<HostCall>() ? Side::rejected : Side::accepted;
  });
  if (has(calls, Side::rejected)) {
    for (auto& [side, each] : split(subgraph, calls, to.outline)) {
      if (side == Side::accepted) {
        place_measured(std::move(each), to);
      } else {
        place_on(std::move(each), Fallbacks{list_.back()}, std::string(kHostCode), to);
      }
    }
    return;
  }
  const auto try_out = [&](const Subgraph& trial, std::span<const Side> sides,
                           const std::shared_ptr<Outline>& outline) {
    const Slot first = outline->next_slot();
    place_sides(trial, sides, "", {*outline, to.add, to.compile, to.winners});
    keep_on_devices(*outline, first);
    return to.compile(outline);
  };
  const AutoPlacement::Result result = auto_placement_->run(subgraph.graph, backends, try_out);
  to.winners.push_back(result.winner);
  place_sides(subgraph, result.sides, result.reason, to);
}

// Accepted nodes go to the list, and rejected ones to all but its first.
void Partitioner::place_sides(const Subgraph& subgraph, std::span<const Side> wanted,
                              const std::string& reason, const Destination& to) {
  const auto fallbacks = [&](Side side) {
    return std::span(list_).subspan(side == Side::rejected);
  };
  if (!has(wanted, Side::accepted) || !has(wanted, Side::rejected)) {
    return place_on(subgraph, fallbacks(wanted[0]), reason, to);
  }
  const std::vector<Side> sides = sides_by(subgraph.graph, [&](size_t n) { return wanted[n]; });
  for (auto& [side, each] : split(subgraph, sides, to.outline, Side::accepted)) {
    place_on(std::move(each), fallbacks(side), reason, to);
  }
}

void Partitioner::place_on(Subgraph subgraph, std::span<const size_t> fallbacks,
                           const std::string& reason, const Destination& to) {
  const Backend& backend = *backends[fallbacks[0]];
  const auto add = [&](Subgraph accepted) {
    to.add(std::move(accepted), fallbacks[0], to.outline);
    to.outline.pieces.back().reason = reason;
  };
  subgraph.graph = backend.prepare(std::move(subgraph.graph));

  // The last backend that was asked for may pass on only host code; the planner reports the rest.
  std::vector<Side> sides;
  for (const Node& node : subgraph.graph.nodes) {
    const bool stays = fallbacks.size() <= 2 && !node.as<HostCall>();
    sides.push_back(stays ? Side::accepted : side_of(subgraph.graph, node, backend));
  }
  if (!has(sides, Side::rejected)) return add(std::move(subgraph));
  const Side on_device = backend.has_own_memory() ? Side::accepted : Side::either;
  for (auto& [side, each] : split(subgraph, sides, to.outline, on_device)) {
    if (side == Side::accepted) {
      add(std::move(each));
    } else {
      const std::string why = refusal(each.graph, backend);
      place_on(std::move(each), fallbacks.subspan(1), why, to);
    }
  }
}

// Of the slots from `first` on, which only the segment's own pieces touch.
void Partitioner::keep_on_devices(Outline& outline, Slot first) const {
  for (const Outline::Piece& piece : outline.pieces) {
    for (const Slot slot : piece.inputs) {
      const auto home = outline.resident.find(slot);
      if (home != outline.resident.end() && home->second != piece.backend) {
        outline.resident.erase(home);
      }
    }
    for (const Slot slot : piece.outputs) {
      if (slot >= first && backends[piece.backend]->has_own_memory())
        outline.resident[slot] = piece.backend;
    }
  }
}

}  // namespace rabbet
