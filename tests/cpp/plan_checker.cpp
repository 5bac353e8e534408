#include "plan_checker.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "ir/evaluate.h"

namespace rabbet {
namespace {

using Space = Place::Space;
// Each element that a kernel computes, or that the caller gives, has a name of its own.
using Name = int32_t;
using Elements = std::vector<Name>;
constexpr Name kPoison = -1, kConstant = 0;

// The whole value if `end` is 0, or else some rows of one image.
struct Portion {
  int64_t image = 0, first = 0, end = 0;
};

class Checker {
 public:
  Checker(const Graph& graph, const Plan& plan)
      : graph_(graph), plan_(plan), arena_(plan.arena_bytes, kPoison) {
    for (const ValueId value : graph.inputs) {
      name_afresh(value);
      Elements& memory = inputs_.emplace_back(graph.type(value).bytes(), kPoison);
      for (size_t i = 0; i < names_[value].size(); ++i) {
        std::fill_n(&memory[i * width(value)], width(value), names_[value][i]);
      }
    }
    for (const ValueId value : graph.outputs) {
      outputs_.emplace_back(graph.type(value).bytes(), kPoison);
    }
    for (const Node& node : graph.nodes) name_results(node);
  }

  // Steps that run side by side must do so in either order.
  void run(bool guests_first) {
    check_buffers();
    for (const Step& step : plan_.steps) {
      std::vector<int64_t> together = step.guests;
      if (!step.is_guest) together.insert(together.begin(), now_);
      if (guests_first) std::ranges::reverse(together);
      for (const int64_t member : together) {
        if (step.stages.size() == 1) {
          run_stage(plan_.steps[member].stages[0], {});
        } else {
          run_bands(step);
        }
      }
      ++now_;
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const ValueId value = graph_.outputs[i];
      const Elements wanted = names_of(value, {});
      for (size_t byte = 0; byte < outputs_[i].size(); ++byte) {
        if (outputs_[i][byte] != wanted[byte / width(value)]) fail("output {} is not filled", i);
      }
    }
  }

 private:
  const Type& type(ValueId value) const { return plan_.graph.type(value); }
  size_t width(ValueId value) const { return size_of(type(value).dtype); }

  void name_afresh(ValueId value) {
    Elements& names = names_[value] = Elements(type(value).size());
    std::iota(names.begin(), names.end(), next_name_);
    next_name_ += static_cast<Name>(names.size());
  }

  // Whatever only moves elements moves their names.
  void name_results(const Node& node) {
    if (!node.as<View>() && !node.as<Reshape>() && !node.as<Concat>() && !node.as<Pad>()) {
      for (const ValueId value : node.outputs) name_afresh(value);
      return;
    }
    std::vector<Tensor> operands;
    for (const ValueId value : node.inputs) {
      const Elements names = names_of(value, {});
      const Tensor& tensor = operands.emplace_back(DType::i32, type(value).shape);
      std::copy(names.begin(), names.end(), tensor.as<Name>().begin());
    }
    Op op = node.op;
    if (Pad* pad = std::get_if<Pad>(&op)) pad->fill.whole = kConstant;
    const Tensor moved = evaluate(op, operands)[0];
    names_[node.outputs[0]].assign(moved.as<Name>().begin(), moved.as<Name>().end());
  }

  // The row-major positions that the part covers. Axes of extent 1 broadcast.
  std::pair<int64_t, int64_t> range(ValueId value, const Portion& part) const {
    const Shape& shape = type(value).shape;
    if (part.end == 0) return {0, type(value).size()};
    const int64_t row = count(shape, 2, shape.size());
    const int64_t image = shape[0] == 1 ? 0 : part.image * shape[1] * row;
    if (shape[1] == 1) return {image, image + row};
    return {image + std::clamp<int64_t>(part.first, 0, shape[1]) * row,
            image + std::clamp<int64_t>(part.end, 0, shape[1]) * row};
  }

  Elements names_of(ValueId value, const Portion& part) const {
    const auto [first, end] = range(value, part);
    if (plan_.graph.constant(value)) return Elements(end - first, kConstant);
    return {names_.at(value).begin() + first, names_.at(value).begin() + end};
  }

  std::span<Name> root_of(const Place& place) {
    if (place.space == Space::input) return inputs_.at(place.root);
    if (place.space == Space::output) return outputs_.at(place.root);
    if (place.space == Space::band) return std::span(lane_).subspan(place.root);
    if (place.space != Space::arena) fail("step {} uses a value that has no place", now_);
    const Buffer& buffer = plan_.buffers.at(place.root);
    if (now_ < buffer.first || now_ > buffer.last) fail("step {} uses a dead buffer", now_);
    return std::span(arena_).subspan(buffer.offset, buffer.size);
  }

  // Visits the bytes of each element of the part.
  void walk(ValueId value, const Portion& part, auto visit) {
    const auto [first, end] = range(value, part);
    if (first >= end) return;
    const Place& place = plan_.places[value];
    const std::span<Name> memory = root_of(place);
    const Shape& shape = type(value).shape;
    const auto bytes = static_cast<int64_t>(width(value));
    const int64_t run = shape.empty() ? 1 : shape.back();
    for (int64_t start = first; start < end; start += run) {
      int64_t offset = place.offset;
      for (int64_t axis = std::ssize(shape), rest = start; axis-- > 0; rest /= shape[axis]) {
        int64_t index = rest % shape[axis];
        if (place.space == Space::band && axis < 2) index = axis == 0 ? 0 : index % place.ring;
        offset += index * place.strides[axis];
      }
      for (int64_t i = 0; i < run; ++i, offset += shape.empty() ? 0 : place.strides.back()) {
        if (offset < 0 || (offset + 1) * bytes > std::ssize(memory)) {
          fail("step {}: value {} sticks out of its root", now_, value);
        }
        visit(memory.data() + offset * bytes, bytes);
      }
    }
  }

  Elements read(ValueId value, const Portion& part) {
    if (plan_.graph.constant(value)) return names_of(value, part);
    Elements found;
    walk(value, part, [&](const Name* cell, int64_t bytes) {
      found.push_back(std::count(cell, cell + bytes, *cell) == bytes ? *cell : kPoison);
    });
    return found;
  }

  void expect(ValueId value, const Portion& part) {
    const Elements found = read(value, part);
    if (std::count(found.begin(), found.end(), kPoison) > 0 ||
        (names_.contains(value) && found != names_of(value, part))) {
      fail("step {} does not find value {} in its place", now_, value);
    }
  }

  void write(ValueId value, const Portion& part, const Elements& names) {
    if (plan_.places[value].space == Space::input) fail("step {} writes an input", now_);
    size_t next = 0;
    walk(value, part, [&](Name* cell, int64_t bytes) {
      std::fill_n(cell, bytes, names[next++ % names.size()]);
    });
  }

  // A result that the graph lacks is a copy of one of the Map's other results, or of an operand.
  Elements result_names(const Node& tail, size_t result, const Portion& part) {
    if (tail.outputs[result] < std::ssize(graph_.values))
      return names_of(tail.outputs[result], part);
    const Program& program = tail.as<Map>()->program;
    for (size_t i = 0; i < result; ++i) {
      if (program.results[i] == program.results[result]) return result_names(tail, i, part);
    }
    const Instruction& source = program.code[program.results[result]];
    if (source.opcode != Opcode::input) fail("step {} computes a value of its own", now_);
    return read(tail.inputs[source.args[0]], part);
  }

  static Portion window_of(const Node& anchor, const Portion& part) {
    const Window* window = anchor.as<Conv>()   ? &anchor.as<Conv>()->window
                           : anchor.as<Pool>() ? &anchor.as<Pool>()->window
                                               : nullptr;
    if (!window || part.end == 0) return part;
    const int64_t first = part.first * window->strides[0] - window->before[0];
    const int64_t end = (part.end - 1) * window->strides[0] - window->before[0] + window->reach(0);
    return end > 0 ? Portion{part.image, first, end} : Portion{part.image, -1, -1};
  }

  // What the anchor or the prologue reads must outlast the stage.
  void expect_anchor_operands(const Stage& stage, const Portion& part) {
    if (stage.anchor.as<Map>()) return;
    const ValueIds& inputs = stage.anchor.inputs;
    for (size_t i = 1; i < inputs.size(); ++i) {
      if (!plan_.graph.constant(inputs[i])) expect(inputs[i], {});
    }
    if (inputs.empty()) return;
    for (const ValueId value : stage.prologue ? stage.prologue->inputs : std::vector{inputs[0]}) {
      if (!plan_.graph.constant(value)) expect(value, window_of(stage.anchor, part));
    }
  }

  void run_stage(const Stage& stage, const Portion& part) {
    const Node& tail = stage.epilogue ? *stage.epilogue : stage.anchor;
    expect_anchor_operands(stage, part);
    std::map<ValueId, Elements> operands;
    for (const ValueId value : tail.inputs) {
      if (!tail.as<Map>() || (stage.epilogue && value == stage.anchor.outputs[0])) continue;
      expect(value, part);
      operands[value] = read(value, part);
    }
    std::vector<Elements> results(tail.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) results[i] = result_names(tail, i, part);
    for (size_t i = 0; i < results.size(); ++i) write(tail.outputs[i], part, results[i]);

    for (size_t i = 0; i < results.size(); ++i) {
      const Elements found = read(tail.outputs[i], part);
      results[i].resize(found.size(), kConstant);
      if (found != results[i]) fail("the results of step {} overlap", now_);
      if (part.end == 0) names_.emplace(tail.outputs[i], found);
    }
    expect_anchor_operands(stage, part);
    // A Map may write over an operand only index for index.
    for (const auto& [value, before] : operands) {
      const Elements after = read(value, part);
      if (after != before && std::count(results.begin(), results.end(), after) == 0) {
        fail("step {} writes across its operand {}", now_, value);
      }
    }
  }

  // Tasks run at once, so each must do without what the others wrote, and spoil nothing for them.
  void run_bands(const Step& step) {
    const Buffer& buffer = plan_.buffers.at(step.buffer);
    if (buffer.size < step.lanes * step.lane_bytes || buffer.first > now_ || buffer.last < now_) {
      fail("step {} has no room for its lanes", now_);
    }
    std::fill_n(arena_.begin() + buffer.offset, buffer.size, kPoison);
    const int64_t images = type(step.stages[0].anchor.outputs[0]).shape[0];
    for (const bool backward : {false, true}) {
      for (int64_t image = 0; image < images; ++image) {
        for (size_t i = 0; i < step.slabs.size(); ++i) {
          lane_.assign(step.lane_bytes, kPoison);
          run_slabs(step, image, backward ? step.slabs.size() - 1 - i : i);
        }
      }
    }
  }

  // One slab from its start, and those that can go on from there.
  void run_slabs(const Step& step, int64_t image, size_t first) {
    for (size_t i = first; i == first || (i < step.slabs.size() && !step.slabs[i].onward.empty());
         ++i) {
      for (const Band& band : step.slabs[i].after(i > first)) {
        const Stage& stage = step.stages[band.stage];
        if (band.end - band.first > stage.rows) fail("step {} has too tall a band", now_);
        run_stage(stage, {image, band.first, band.end});
      }
    }
  }

  void check_buffers() const {
    for (const Buffer& a : plan_.buffers) {
      if (a.offset < 0 || a.offset % 64 != 0 || a.offset + a.size > plan_.arena_bytes) {
        fail("a buffer at {} is unaligned or outside the arena", a.offset);
      }
      for (const Buffer& b : plan_.buffers) {
        if (&a != &b && a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.size &&
            b.offset < a.offset + a.size) {
          fail("the buffers at {} and {} overlap", a.offset, b.offset);
        }
      }
    }
  }

  const Graph& graph_;
  const Plan& plan_;
  std::map<ValueId, Elements> names_;
  Name next_name_ = 1;
  Elements arena_, lane_;  // One name a byte.
  std::vector<Elements> inputs_, outputs_;
  int64_t now_ = 0;
};

}  // namespace

void check_plan(const Graph& graph, const Plan& plan) {
  Checker(graph, plan).run(false);
  if (std::ranges::any_of(plan.steps, &Step::is_guest)) Checker(graph, plan).run(true);
}

}  // namespace rabbet
