#include "compile/compiler.h"

#include <algorithm>

#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"
#include "report/summary.h"

namespace rabbet {
namespace {

// Of a segment that is being compiled, and all before it.
Summary summary_so_far(const Segment& segment, const Compiler::Beside& beside,
                       const Compiler& compiler) {
  std::vector<std::shared_ptr<const Segment>> path(beside.path.begin(), beside.path.end());
  path.emplace_back(std::shared_ptr<const Segment>(), &segment);
  return summarize(path, compiler, beside.host);
}

// A GPU's driver may itself fork while it compiles, and does not work in a child anyway.
ForkMutex::Fork fork_rule(const std::vector<Engine>& engines) {
  const bool on_host = std::all_of(engines.begin(), engines.end(), std::mem_fn(&Engine::on_host));
  return on_host ? ForkMutex::Fork::waits : ForkMutex::Fork::passes;
}

}  // namespace

Compiler::Compiler(const Options& options, const Source* source)
    : placer_(options, source != nullptr ? source->operators : std::span<const OperatorUse>()),
      mutex_(fork_rule(engines())),
      limits_(options.limits) {
  if (source != nullptr) {
    files_.insert(source->files.begin(), source->files.end());
    for (const auto& file : files_) file_bytes_ += std::ssize(file->bytes());
    for (const Constant& first : source->state) state_bytes_ += 2 * first.type().bytes();
  }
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

void Compiler::compile(Part part, Segment& segment, const Beside& beside) {
  if (part.outputs.empty()) return;
  const auto lock = lock_watched(mutex_);
  placer_.place(std::move(part), segment, [&](Part each, size_t engine, Segment& to) {
    add_piece(std::move(each), engine, to, beside);
  });
  if (memory_limit() == 0) return;
  const Summary all = summary_so_far(segment, beside, *this);
  check_limit(engines()[0].planning, all.weight_bytes + all.arena_bytes + all.scratch_bytes);
}

void Compiler::add_piece(Part part, size_t engine, Segment& segment, const Beside& beside) {
  Backend& backend = *engines()[engine].backend;
  check_watch();
  PlanOptions options = engines()[engine].planning;
  if (options.memory_limit > 0) {
    const Summary before = summary_so_far(segment, beside, *this);
    options.held_bytes = before.weight_bytes + before.crossing_bytes + beside.outer_bytes;
  }
  auto plan = std::make_shared<const Plan>(make_plan(std::move(part.graph), backend, options));
  std::unique_ptr<Executable> executable = backend.compile(plan);
  const int64_t working_bytes = plan->arena_bytes + executable->describe().scratch_bytes;
  segment.pieces.push_back({engine, plan, std::move(executable), std::move(part.inputs),
                            std::move(part.outputs), working_bytes});
}

}  // namespace rabbet
