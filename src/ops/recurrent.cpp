// A step's formula is applied once, to stand-ins. The nodes that depend on those become the lines
// of a Cell, and what else they read becomes the primitive's operands.
#include "ops/recurrent.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/cell.h"
#include "ir/evaluate.h"
#include "ops/arithmetic.h"
#include "ops/checks.h"

namespace rabbet {
namespace {

DType type_in_cell(DType dtype) { return is_float(dtype) ? working_type(dtype) : dtype; }

bool is_all_zeros(Value x) {
  return x.constant() && std::ranges::all_of(to_integers(x.constant().load()), std::logical_not());
}

class CellTracer {
 public:
  // `given` is x and the first states.
  explicit CellTracer(const States& given) : builder_(given[0].builder()) {
    HostCall never_run;
    for (const Value value : given)
      never_run.results.push_back({value.dtype(), {1, value.dim(-1)}});
    for (const Value stand_in : builder_.add(std::move(never_run), {}))
      stand_ins_.push_back(stand_in);
    for (size_t i = 0; i < given.size(); ++i) {
      varies_[stand_ins_[i].id()] = true;
      parts_[stand_ins_[i].id()] = add_operand_line(given[i]);
    }
  }

  std::shared_ptr<const Cell> trace(const StepFormula& step) {
    const States before(stand_ins_.begin() + 1, stand_ins_.end());
    const States after = step(stand_ins_[0], before);
    for (size_t s = 0; s < before.size(); ++s) {
      if (after[s].form() != before[s].form())
        fail("a step turns the state {} into {}", text(before[s].form()), text(after[s].form()));
      cell_.next.push_back(part_of(after[s]).line);
    }
    return std::make_shared<Cell>(std::move(cell_));
  }

  std::vector<Value> operands;

 private:
  using Part = Cell::Part;
  using Kind = Cell::Line::Kind;

  Part add(Cell::Line line) {
    line.dtype = type_in_cell(line.dtype);
    cell_.lines.push_back(std::move(line));
    return cell_.whole(static_cast<int32_t>(cell_.lines.size()) - 1);
  }

  int32_t add_operand(Value value) {
    operands.push_back(cast(value, type_in_cell(value.dtype())));
    return static_cast<int32_t>(operands.size()) - 1;
  }

  Part add_operand_line(Value value) {
    return add({.kind = Kind::operand,
                .dtype = value.dtype(),
                .size = value.dim(-1),
                .operand = add_operand(value)});
  }

  Part add_literal(DType dtype, Scalar value) {
    return add({.kind = Kind::literal, .dtype = dtype, .size = 1, .value = value});
  }

  // Whether it depends on a stand-in.
  bool varies(Value value) {
    if (value.id() < stand_ins_[0].id() || value.producer() == nullptr) return false;
    if (const auto known = varies_.find(value.id()); known != varies_.end()) return known->second;
    bool found = false;
    for (const ValueId input : value.producer()->inputs) found = found || varies({builder_, input});
    return varies_[value.id()] = found;
  }

  Part part_of(Value value) {
    if (const auto known = parts_.find(value.id()); known != parts_.end()) return known->second;
    if (value.size() == 0 || (value.rank() > 0 && value.size() != value.dim(-1)))
      fail("a step needs a vector, but has {}", text(value.form()));
    const Part part = varies(value) ? computed(value) : fixed(value);
    return parts_[value.id()] = part;
  }

  Part fixed(Value value) {
    if (value.constant() && value.size() == 1)
      return add_literal(value.dtype(), element(value.constant().load(), 0));
    return add_operand_line(reshape(value, {-1}));
  }

  Part computed(Value value) {
    const Node node = *value.producer();  // A copy, since nodes are still being added.
    std::vector<Value> in;
    for (const ValueId input : node.inputs) in.emplace_back(builder_, input);
    const int64_t size = value.size();
    if (is_composite(node.op)) return part_of(decompose(node.op, in)[0]);
    if (node.as<Reshape>()) return part_of(in[0]);
    if (const auto* map = node.as<Map>()) return mapped(map->program, in, size);
    if (const auto* reduce = node.as<Reduce>(); reduce != nullptr && size == 1)
      return folded(reduce->kind, in[0]);
    if (node.as<MatMul>() && !varies(in[1])) return multiplied(in, value);
    if (node.as<Gather>() && !varies(in[0])) {
      return add({Kind::lookup, value.dtype(), size, {part_of(in[1])}, {}, add_operand(in[0])});
    }
    if (const auto* view = node.as<View>();
        view != nullptr && (size == 1 || view->steps.back() == 1)) {
      const Part all = part_of(in[0]);
      return {all.line, all.start + view->starts.back(), size};
    }
    refuse("a recurrent step cannot hold this {}", name_of(node.op));
  }

  Part mapped(const Program& program, std::span<const Value> in, int64_t size) {
    std::vector<Part> parts;
    for (const auto& [opcode, dtype, args, value] : program.code) {
      if (is_leaf(opcode)) {
        parts.push_back(opcode == Opcode::input ? part_of(in[args[0]]) : add_literal(dtype, value));
        continue;
      }
      Cell::Line line{.kind = Kind::map, .dtype = dtype, .size = size, .opcode = opcode};
      for (int i = 0; i < info(opcode).arity; ++i) line.args.push_back(parts[args[i]]);
      parts.push_back(add(std::move(line)));
    }
    return parts[program.results[0]];
  }

  Part folded(Reduce::Kind kind, Value x) {
    using enum Reduce::Kind;
    if (kind == mean) return part_of(rabbet::sum(x, {-1}) / static_cast<double>(x.size()));
    if (kind != sum && kind != max && kind != min)
      refuse("a recurrent step cannot hold this reduce");
    const Opcode opcode = kind == sum ? Opcode::add : kind == max ? Opcode::max : Opcode::min;
    return add({Kind::fold, x.dtype(), 1, {part_of(x)}, opcode});
  }

  // The integer form is (x - zx) w - sum(x - zx) zw.
  Part multiplied(std::span<const Value> in, Value result) {
    const int64_t size = result.size();
    const auto product = [&](Value x) {
      const Part row = part_of(x);
      const Value w = transpose(as_constant(in[1]), {1, 0});
      return add({Kind::product, result.dtype(), size, {row}, {}, add_operand(w)});
    };
    if (in.size() == 2) return product(in[0]);
    const Value centred = cast(in[0], DType::i32) - cast(in[2], DType::i32);
    const Part sums = product(cast(centred, DType::i16));
    if (is_all_zeros(in[3])) return sums;
    const Value total = cast(sum(cast(centred, DType::i64), {-1}), DType::i32);
    return add({Kind::map,
                DType::i32,
                size,
                {sums, part_of(total * cast(in[3], DType::i32))},
                Opcode::sub});
  }

  // Quantized weights that meet floats are packed once, and not in each run.
  Value as_constant(Value w) {
    if (w.producer() == nullptr || !w.producer()->as<Dequantize>()) return w;
    std::vector<Value> in;
    for (const ValueId input : w.producer()->inputs) in.emplace_back(builder_, input);
    return decompose(Dequantize{}, in)[0];
  }

  Builder& builder_;
  States stand_ins_;
  Cell cell_;
  std::map<ValueId, bool> varies_;
  std::map<ValueId, Part> parts_;
};

}  // namespace

Recurrence recur(Value x, const States& first, const StepFormula& step, bool reverse,
                 Value lengths) {
  Builder& builder = x.builder();
  expect_rank(x, 3, "the input");
  States given{x};
  for (const Value state : first) {
    expect_rank(state, 2, "a state");
    given.push_back(state);
  }
  for (const Value value : given) {
    if (value.dim(-1) == 0) fail("it has no cells");
  }
  if (x.dim(0) == 0)
    return {full(builder, first[0].dtype(), {0, x.dim(1), first[0].dim(1)}, 0), first};
  CellTracer tracer(given);
  const Recurrent op{tracer.trace(step), reverse, bool(lengths)};
  if (lengths) tracer.operands.push_back(lengths);
  const ValueList results = builder.add(op, tracer.operands);
  Recurrence found{cast(results[0], first[0].dtype())};
  for (size_t s = 0; s < first.size(); ++s)
    found.last.push_back(cast(results[1 + s], first[s].dtype()));
  return found;
}

}  // namespace rabbet
