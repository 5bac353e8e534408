#include "runtime/compiler.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/watch.h"
#include "runtime/summary.h"

namespace rabbet {
namespace {

Side side_of(const Graph& graph, const Node& node, const Backend& backend) {
  if (node.as<View>() || node.as<Reshape>() || node.as<Concat>() || node.as<Pad>()) {
    const ValueId moved = node.outputs[0];
    Map copy;
    copy.program.results = {copy.program.input(0, graph.dtype(moved))};
    return backend.supports(graph, {.anchor = {copy, {moved}, {moved}}}) ? Side::either
                                                                         : Side::rejected;
  }
  return backend.supports(graph, {.anchor = node}) ? Side::accepted : Side::rejected;
}

// The weights and crossing values that are alive while the next piece of `segment` runs.
int64_t held_bytes(const Segment& segment, Path before) {
  int64_t bytes = 0;
  std::set<std::shared_ptr<const Weight>> weights;
  const auto add = [&](const Segment& each) {
    const size_t results = each.end == Segment::End::results ? each.operands.size() : 0;
    for (const Type& type : std::span(each.types).subspan(results)) bytes += type.bytes();
    for (const Piece& piece : each.pieces) {
      for (const auto& weight : piece.executable->describe().weights) {
        if (weights.insert(weight).second) bytes += weight->bytes;
      }
    }
  };
  for (const auto& earlier : before) add(*earlier);
  add(segment);
  return bytes;
}

// A GPU's driver may itself fork while it compiles, and does not work in a child anyway.
ForkMutex::Fork fork_rule(const std::vector<Engine>& engines) {
  const bool on_host = std::all_of(engines.begin(), engines.end(), std::mem_fn(&Engine::on_host));
  return on_host ? ForkMutex::Fork::waits : ForkMutex::Fork::passes;
}

}  // namespace

Compiler::Compiler(const Options& options)
    : engines_(
          make_engines(options.backend, {options.threads, options.precision == Precision::f16})),
      mutex_(fork_rule(engines_)) {
  if (options.threads < 0) {
    fail(Error::Kind::argument, "threads: expected 1 or more, found {}", options.threads);
  }
  const bool least = options.memory_limit == Options::kLeastMemory;
  if (options.memory_limit <= 0 && !least) {
    fail(Error::Kind::argument, "memory limit: expected 1 byte or more, found {}",
         options.memory_limit);
  }

  engines_.push_back(std::move(make_engines("reference", {})[0]));
  for (Engine& engine : engines_) {
    engine.planning.least_memory = least;
    if (!least && options.memory_limit != Options::kNoLimit) {
      engine.planning.memory_limit = options.memory_limit;
    }
  }
}

void Compiler::compile(Part part, Segment& segment, Path before) {
  if (part.outputs.empty()) return;
  const std::lock_guard lock(mutex_);
  place(std::move(part), 0, segment, before);
  if (engines_[0].planning.memory_limit == 0) return;
  std::vector<std::shared_ptr<const Segment>> path(before.begin(), before.end());
  path.emplace_back(std::shared_ptr<const Segment>(), &segment);
  const Summary all = summarize(path, *this);
  check_limit(engines_[0].planning, all.weight_bytes + all.arena_bytes + all.scratch_bytes);
}

void Compiler::place(Part part, size_t engine, Segment& segment, Path before) {
  const Backend& backend = *engines_[engine].backend;
  part.graph = backend.prepare(std::move(part.graph));

  // The last backend that was asked for may pass on only host code; the planner reports the rest.
  const bool last = engine + 2 >= engines_.size();
  std::vector<Side> sides;
  for (const Node& node : part.graph.nodes) {
    const bool stays = last && !node.as<HostCall>();
    sides.push_back(stays ? Side::accepted : side_of(part.graph, node, backend));
  }
  if (std::find(sides.begin(), sides.end(), Side::rejected) == sides.end()) {
    add_piece(std::move(part), engine, segment, before);
    return;
  }
  for (auto& [side, each] : split(part, sides, segment)) {
    if (side == Side::accepted) {
      add_piece(std::move(each), engine, segment, before);
    } else {
      place(std::move(each), engine + 1, segment, before);
    }
  }
}

void Compiler::add_piece(Part part, size_t engine, Segment& segment, Path before) {
  Backend& backend = *engines_[engine].backend;
  check_watch();
  PlanOptions options = engines_[engine].planning;
  if (options.memory_limit > 0) options.held_bytes = held_bytes(segment, before);
  auto plan = std::make_shared<const Plan>(make_plan(std::move(part.graph), backend, options));
  segment.pieces.push_back(
      {engine, plan, backend.compile(plan), std::move(part.inputs), std::move(part.outputs)});
}

}  // namespace rabbet
