#include "runtime/compiler.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"
#include "runtime/summary.h"

namespace rabbet {
namespace {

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

Compiler::Compiler(const Options& options, std::span<const OperatorUse> operators,
                   int64_t file_bytes)
    : placer_(options, operators),
      mutex_(fork_rule(engines())),
      limits_(options.limits),
      file_bytes_(file_bytes) {
  if (options.threads < 0) {
    fail(Error::Kind::argument, "threads: expected 1 or more, found {}", options.threads);
  }
  const bool least = options.memory_limit == Options::kLeastMemory;
  if (options.memory_limit <= 0 && !least) {
    fail(Error::Kind::argument, "memory limit: expected 1 byte or more, found {}",
         options.memory_limit);
  }
  for (Engine& engine : placer_.engines) {
    engine.planning.least_memory = least;
    if (!least && options.memory_limit != Options::kNoLimit) {
      engine.planning.memory_limit = options.memory_limit;
    }
  }
}

void Compiler::compile(Part part, Segment& segment, Path before) {
  if (part.outputs.empty()) return;
  const auto lock = lock_watched(mutex_);
  placer_.place(std::move(part), segment, [&](Part each, size_t engine, Segment& to) {
    add_piece(std::move(each), engine, to, before);
  });
  if (engines()[0].planning.memory_limit == 0) return;
  std::vector<std::shared_ptr<const Segment>> path(before.begin(), before.end());
  path.emplace_back(std::shared_ptr<const Segment>(), &segment);
  const Summary all = summarize(path, *this);
  check_limit(engines()[0].planning, all.weight_bytes + all.arena_bytes + all.scratch_bytes);
}

void Compiler::add_piece(Part part, size_t engine, Segment& segment, Path before) {
  Backend& backend = *engines()[engine].backend;
  check_watch();
  PlanOptions options = engines()[engine].planning;
  if (options.memory_limit > 0) options.held_bytes = held_bytes(segment, before);
  auto plan = std::make_shared<const Plan>(make_plan(std::move(part.graph), backend, options));
  segment.pieces.push_back(
      {engine, plan, backend.compile(plan), std::move(part.inputs), std::move(part.outputs)});
}

}  // namespace rabbet
