#include "backend/cpu/epilogue.h"

#include <algorithm>
#include <cmath>

#include "ir/evaluate.h"

namespace rabbet::cpu {
namespace {

// Walks an epilogue from the anchor's result on, as long as each value has one use.
class Walk {
 public:
  Walk(const Graph& graph, const Node& node, ValueId start)
      : graph_(graph), node_(node), program_(node.as<Map>()->program) {
    for (int32_t v = 0; v < std::ssize(program_.code); ++v) {
      if (operand(v) == start) value = v;
    }
  }

  static int64_t reads(const Instruction& i, int32_t v) {
    return std::count(i.args.begin(), i.args.begin() + info(i.opcode).arity, v);
  }
  int64_t uses(int32_t v) const {
    int64_t total = std::count(program_.results.begin(), program_.results.end(), v);
    for (const Instruction& i : program_.code) total += reads(i, v);
    return total;
  }

  // The only instruction that uses the value, if it has this opcode.
  const Instruction* next(Opcode opcode) const {
    for (const Instruction& i : program_.code) {
      if (i.opcode == opcode && reads(i, value) > 0 && uses(value) == 1) return &i;
    }
    return nullptr;
  }
  void take(const Instruction* i) { value = static_cast<int32_t>(i - program_.code.data()); }
  int32_t other(const Instruction* i) const { return i->args[0] + i->args[1] - value; }

  ValueId operand(int32_t v) const {
    return program_.code[v].opcode == Opcode::input ? node_.inputs[program_.code[v].args[0]] : -1;
  }
  // NaN unless v is a literal.
  float literal(int32_t v) const {
    return program_.code[v].opcode == Opcode::literal
               ? static_cast<float>(program_.code[v].value.real)
               : NAN;
  }

  // Empty unless v is a literal, or a constant for each column.
  Constant per_column(int32_t v) const {
    if (const double number = literal(v); !std::isnan(number))
      return Constant::of(from_reals(DType::f32, {1}, {&number, 1}));
    const ValueId id = operand(v);
    return id >= 0 && graph_.type(id).size() == graph_.shape(id).back() ? graph_.constant(id)
                                                                        : Constant();
  }

  // Takes a step that combines the value with a constant for each column, and gives the constant.
  Constant take_per_column(Opcode opcode) {
    const Instruction* i = next(opcode);
    const Constant constant = i != nullptr ? per_column(other(i)) : Constant();
    if (constant) take(i);
    return constant;
  }

  // Takes value < 0 ? value * slopes : value, and gives the slopes.
  Constant take_prelu() {
    for (const Instruction& i : program_.code) {
      if (i.opcode != Opcode::select || i.args[2] != value || uses(value) != 3) continue;
      const Instruction &test = program_.code[i.args[0]], &product = program_.code[i.args[1]];
      const bool matches = test.opcode == Opcode::less && test.args[0] == value &&
                           literal(test.args[1]) == 0 && product.opcode == Opcode::mul &&
                           (product.args[0] == value || product.args[1] == value) &&
                           uses(i.args[0]) == 1 && uses(i.args[1]) == 1;
      const Constant slopes = matches ? per_column(other(&product)) : Constant();
      if (slopes) take(&i);
      return slopes;
    }
    return {};
  }

  void take_clamp(Finish& finish) {
    const auto take_bound = [&](Opcode opcode, float& bound) {
      const Instruction* i = next(opcode);
      if (i == nullptr || std::isnan(literal(other(i)))) return;
      bound = literal(other(i));
      take(i);
    };
    if (const Instruction* i = next(Opcode::clamp);
        i != nullptr && literal(i->args[1]) <= literal(i->args[2])) {
      finish.low = literal(i->args[1]);
      finish.high = literal(i->args[2]);
      return take(i);
    }
    take_bound(Opcode::max, finish.low);
    take_bound(Opcode::min, finish.high);
  }

  int32_t value = -1;

 private:
  const Graph& graph_;
  const Node& node_;
  const Program& program_;
};

const float* pack_bias(const Site& site, const Constant& bias, int64_t columns) {
  const int64_t padded = columns + gemm().lanes;
  return reinterpret_cast<const float*>(
      site.packed(mix(bias.key(), 'b'), padded * 4, [&](std::byte* memory) {
        std::vector<float> values = column_scales(bias, columns);
        values.resize(padded);
        std::copy(values.begin(), values.end(), reinterpret_cast<float*>(memory));
      }));
}

}  // namespace

Epilogue::Epilogue(const Site& site, const Convolution& geometry, Takes takes) {
  const ValueId sums = site.stage.anchor.outputs[0];
  const Shape& shape = geometry.output;
  const auto beside = [&](ValueId id) { return geometry.beside_output(site.operand(id)); };
  Program program;
  program.results = {program.input(0, DType::f32)};
  Mapper::Ends operands(1);
  const Node& last = site.stage.epilogue ? *site.stage.epilogue : site.stage.anchor;
  if (site.stage.epilogue) {
    Walk walk(site.graph, last, sums);
    if (takes.scale) scale = walk.take_per_column(Opcode::mul);
    if (const Constant bias = walk.take_per_column(Opcode::add))
      finish.bias = pack_bias(site, bias, shape.back());
    if (const Instruction* add = takes.residual ? walk.next(Opcode::add) : nullptr;
        add != nullptr && walk.operand(walk.other(add)) >= 0) {
      if (Matrix matrix(beside(walk.operand(walk.other(add))), shape);
          matrix.step() == sizeof(float)) {
        residual = std::move(matrix);
        walk.take(add);
      }
    }
    if (const Constant slopes = takes.slopes ? walk.take_prelu() : Constant())
      finish.slopes = pack_bias(site, slopes, shape.back());
    walk.take_clamp(finish);
    program = last.as<Map>()->program;
    operands.resize(last.inputs.size() + 1);
    if (walk.value >= 0)
      program.code[walk.value] = {
          Opcode::input, DType::f32, {static_cast<int32_t>(last.inputs.size())}};
    program.prune();
    for (const Instruction& i : program.code) {
      if (i.opcode == Opcode::input && i.args[0] < std::ssize(last.inputs))
        operands[i.args[0]] = beside(last.inputs[i.args[0]]);
    }
  }
  Mapper::Ends results;
  for (const ValueId id : last.outputs) results.emplace_back(beside(id));
  out = Matrix(*results[0], shape);
  const Instruction& first = program.code[0];
  const bool nothing_left = program.code.size() == 1 && results.size() == 1 &&
                            first.opcode == Opcode::input && !operands[first.args[0]];
  if (!nothing_left || out.step() != sizeof(float)) rest.emplace(program, operands, results, shape);
}

bool is_float_stage(const Graph& graph, const Stage& stage) {
  const auto fits = [](const std::optional<Node>& map) {
    return !map || Mapper::takes(map->as<Map>()->program);
  };
  const std::vector<ValueId>& inputs = stage.anchor.inputs;
  return graph.dtype(inputs[0]) == DType::f32 && graph.type(inputs[0]).size() > 0 &&
         fits(stage.prologue) && fits(stage.epilogue);
}

double neighbour_seconds(const Graph& graph, const Stage& stage) {
  double seconds = 0;
  for (const std::optional<Node>* map : {&stage.prologue, &stage.epilogue}) {
    if (!*map) continue;
    seconds += static_cast<double>(graph.type((*map)->outputs[0]).size()) *
               Mapper::seconds_per_element((*map)->as<Map>()->program) / 2;
  }
  return seconds;
}

std::vector<float> column_scales(const Constant& scale, int64_t columns) {
  std::vector<float> scales(columns, 1);
  if (!scale) return scales;
  const Tensor tensor = scale.load();
  for (int64_t i = 0; i < columns; ++i) scales[i] = tensor.as<float>()[tensor.size() == 1 ? 0 : i];
  return scales;
}

}  // namespace rabbet::cpu
