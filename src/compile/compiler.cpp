#include "compile/compiler.h"

#include <algorithm>

#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"
#include "compile/footprint.h"

namespace rabbet {
namespace {

// Of a segment that is being compiled, and all before it.
Footprint footprint_so_far(const Segment& segment, const Beside& beside, const Compiler& compiler) {
  std::vector<std::shared_ptr<const Segment>> path(beside.path.begin(), beside.path.end());
  path.emplace_back(std::shared_ptr<const Segment>(), &segment);
  return footprint_of(path, compiler, beside.host);
}

Dims replaced_positions(const Subgraph& piece, const Outline& outline) {
  Slots positions;
  for (const Slot slot : piece.inputs) positions.emplace(slot, positions.size());
  Dims replaced;
  for (const Slot slot : piece.outputs) {
    const auto input = outline.replaced.find(slot);
    const bool is_read = input != outline.replaced.end() && positions.contains(input->second);
    replaced.push_back(is_read ? positions[input->second] : -1);
  }
  return replaced;
}

// A later piece must not read what one has updated.
std::vector<Slot> updated_slots(const Segment& segment, const Compiler& compiler) {
  if (segment.outline->end != Outline::End::results) return {};
  std::vector<Slot> updated(segment.types.size(), -1);
  std::set<Slot> read_later;
  for (size_t position = segment.pieces.size(); position-- > 0;) {
    const Piece& piece = segment.pieces[position];
    const bool combined =
        !segment.outline->keeps_inputs && !compiler.backends()[piece.backend]->has_own_memory();
    const std::vector<int64_t> inputs = updated_inputs(*piece.plan, combined);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] < 0 || read_later.contains(piece.inputs[inputs[i]])) continue;
      updated[piece.outputs[i] - segment.outline->first_slot] = piece.inputs[inputs[i]];
    }
    read_later.insert(piece.inputs.begin(), piece.inputs.end());
  }
  return updated;
}

}  // namespace

Compiler::Compiler(const Options& options, const Source* source)
    : partitioner_(options, source != nullptr ? source->operators : std::span<const OperatorUse>()),
      limits_(options.limits),
      least_memory_(options.memory_limit == Options::kLeastMemory),
      memory_limit_(
          least_memory_ || options.memory_limit == Options::kNoLimit ? 0 : options.memory_limit) {
  if (source != nullptr) {
    files_.insert(source->files.begin(), source->files.end());
    for (const auto& file : files_) file_bytes_ += std::ssize(file->bytes());
    for (const Constant& first : source->state) state_bytes_ += 2 * first.type().bytes();
  }
  if (options.threads < 0) {
    fail(Error::Kind::argument, "threads: expected 1 or more, found {}", options.threads);
  }
  if (options.memory_limit <= 0 && !least_memory_) {
    fail(Error::Kind::argument, "memory limit: expected 1 byte or more, found {}",
         options.memory_limit);
  }
}

Backend& Compiler::state_home() const {
  return partitioner_.is_on_one_backend() ? *backends().front() : *backends().back();
}

int64_t Compiler::memory_limit() const {
  return memory_limit_ == 0 ? 0 : std::max<int64_t>(memory_limit_ - reserved, 1);
}

PlanOptions Compiler::planning_for(const Backend& backend) const {
  PlanOptions options = backend.planning();
  options.backend = backend.name();
  options.memory_limit = memory_limit();
  options.least_memory = least_memory_;
  return options;
}

std::shared_ptr<const void> Compiler::draft(Subgraph subgraph, Outline& outline) {
  if (subgraph.outputs.empty()) return nullptr;
  const auto add = [&](Subgraph each, size_t position, Outline& to) {
    const Backend& backend = *backends()[position];
    check_watch();
    PlanOptions options = planning_for(backend);
    if (!to.replaced.empty()) options.replaced = replaced_positions(each, to);
    Draft made = make_draft(std::move(each.graph), backend, options);
    to.pieces.push_back({position, std::make_unique<const Draft>(std::move(made)),
                         std::move(each.inputs), std::move(each.outputs)});
  };
  const auto compile_trial = [&](const std::shared_ptr<Outline>& trial) {
    return compile(trial, {}, {{}, HostUse()});
  };
  return partitioner_.place(std::move(subgraph), outline, add, compile_trial);
}

std::shared_ptr<Segment> Compiler::compile(std::shared_ptr<const Outline> outline,
                                           const Valuation& valuation, const Beside& beside,
                                           const Segment* like) {
  const auto type_at = [&](const Form& form) {
    Type type{form.dtype, valuation(form.shape)};
    check_tensor(type.dtype, type.shape);
    return type;
  };
  auto made = std::make_shared<Segment>();
  Segment& segment = *made;
  segment.outline = std::move(outline);
  const Formulas& formulas = segment.outline->formulas;
  if (segment.outline->end == Outline::End::need || segment.outline->end == Outline::End::call)
    segment.values.assign(valuation.values.data() + formulas.first,
                          valuation.values.data() + formulas.kept);
  for (const auto& [tensor, derived, form] : segment.outline->presets) {
    segment.presets.push_back(derived ? derived->made(type_at(form), valuation(derived->numbers))
                                      : tensor);
  }
  segment.types.reserve(segment.outline->forms.size());
  for (const Form& form : segment.outline->forms) segment.types.push_back(type_at(form));
  for (const Outline::Piece& piece : segment.outline->pieces) {
    // Under a limit, a plan depends on what is held beside it.
    const Piece* const same =
        like != nullptr && memory_limit() == 0 ? &like->pieces[segment.pieces.size()] : nullptr;
    if (same != nullptr && !same->plan->varies) {
      segment.pieces.push_back(*same);
    } else {
      add_piece(piece, valuation, segment, beside);
    }
  }
  segment.updated = updated_slots(segment, *this);
  if (memory_limit() == 0 || segment.pieces.empty()) return made;
  const Footprint all = footprint_so_far(segment, beside, *this);
  check_limit(planning_for(*backends()[0]), all.weight_bytes + all.arena_bytes + all.scratch_bytes);
  return made;
}

void Compiler::add_piece(const Outline::Piece& piece, const Valuation& valuation, Segment& segment,
                         const Beside& beside) {
  Backend& backend = *backends()[piece.backend];
  check_watch();
  PlanOptions options = planning_for(backend);
  if (options.memory_limit > 0) {
    const Footprint before = footprint_so_far(segment, beside, *this);
    options.held_bytes = before.weight_bytes + before.crossing_bytes + beside.outer_bytes;
  }
  const auto plan = share(make_plan(*piece.draft, valuation, backend, options));
  std::unique_ptr<Executable> executable = backend.compile(plan);
  const int64_t working_bytes = plan->arena_bytes + executable->describe().scratch_bytes;
  segment.pieces.push_back({piece.backend, piece.inputs, piece.outputs, piece.reason, plan,
                            std::move(executable), working_bytes});
}

}  // namespace rabbet
