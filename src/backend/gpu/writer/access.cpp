// Loads, stores, and the scalar programs between them.
#include <algorithm>

#include "backend/gpu/writer/quotients.h"
#include "backend/gpu/writer/writer.h"

namespace rabbet::gpu {
namespace {

std::string each(const Point& point) {
  return point.width > 1 ? fmt::format("EACH(j, {}) ", point.width) : "";
}

std::string lane(const Point& point) { return point.width > 1 ? "[j]" : "[0]"; }

// A helper that moves `width` elements between registers and memory as one aligned access.
std::string vector_helper(KernelText& source, DType dtype, int64_t width, bool store) {
  const size_t bytes = width * size_of(dtype);
  const std::string_view whole = bytes == 2   ? "ushort"
                                 : bytes == 4 ? "uint"
                                 : bytes == 8 ? "uint2"
                                              : "uint4";
  const std::string_view global = source.dialect.global, type = memory_type(dtype);
  const std::string name = fmt::format("{}_{}x{}", store ? "store" : "load", suffix(dtype), width);
  const std::string vector =
      fmt::format("union {{ {} whole; {} parts[{}]; }} v;", whole, type, width);
  if (store) {
    return source.function(
        "void", name, fmt::format("const {}* from, {}{}* to", register_type(dtype), global, type),
        fmt::format("{}\nEACH(j, {}) v.parts[j] = {};\n*({}{}*)to = v.whole;", vector, width,
                    packed(source, dtype, "from[j]"), global, whole));
  }
  return source.function(
      "void", name, fmt::format("{}* to, {}const {}* from", register_type(dtype), global, type),
      fmt::format("{}\nv.whole = *({}const {}*)from;\nEACH(j, {}) to[j] = {};", vector, global,
                  whole, width, unpacked(source, dtype, "v.parts[j]")));
}

std::string expression(KernelText& source, const Program& program, const Instruction& instruction,
                       const std::vector<std::string>& values, bool quick) {
  std::vector<std::string> args;
  DType from = instruction.dtype;
  for (int i = 0; i < info(instruction.opcode).arity; ++i) {
    args.push_back(values[instruction.args[i]]);
    from = program.code[instruction.args[i]].dtype;
  }
  return spell_instruction(source, instruction.opcode, from, instruction.dtype, args, quick);
}

}  // namespace

std::string spell_instruction(KernelText& source, Opcode opcode, DType from, DType to,
                              const std::vector<std::string>& args, bool quick) {
  if (opcode == Opcode::cast) return cast(source, args[0], from, to);
  if (opcode == Opcode::bitcast) return bitcast(source, args[0], from, to);
  return unpacked(source, to, packed(source, to, spell(source, opcode, from, args, quick)));
}

std::string digit(const std::string& position, const std::string& below,
                  const std::string& extent) {
  return position + (below.empty() || below == "1" ? "" : " / " + below) +
         (extent.empty() ? "" : " % " + extent);
}

// Axes that lie one inside the other in memory act as one, so most offsets need no division.
std::string Writer::offset(const Variable& variable, const Point& point) {
  std::string sum;
  for (const Coordinate& coordinate : point.coordinates) {
    Dims axes = coordinate.axes;
    std::erase_if(axes, [&](int64_t axis) { return point.shape[axis] == 1; });
    for (int64_t below = 1; !axes.empty();) {
      const int64_t inner = axes.back(), stride = variable.strides[inner];
      int64_t run = 1;
      for (; !axes.empty() && variable.strides[axes.back()] == stride * run; axes.pop_back()) {
        run *= point.shape[axes.back()];
      }
      const auto named = [&](std::string_view what, int64_t value) {
        return number(fmt::format("{}_{}{}", variable.name, what, inner), value);
      };
      if (stride != 0) {
        const std::string divisor = below == 1 ? "" : named("below", below);
        sum += sum.empty() ? "" : " + ";
        sum += digit(coordinate.text, divisor, axes.empty() ? "" : named("extent", run));
        if (stride != 1) sum += " * " + named("stride", stride);
      }
      below *= run;
    }
  }
  if (sum.empty()) return "0";
  return point.guard.empty() ? sum : fmt::format("{} ? {} : 0", point.guard, sum);
}

int64_t Writer::vector_width(const Variable& variable, const Point& point) {
  if (point.width == 1 || variable.strides[point.axis] != 1) return 1;
  int64_t bits =
      variable.offset | point.width | kVectorBytes / static_cast<int64_t>(size_of(variable.dtype));
  for (int64_t axis = 0; axis < std::ssize(variable.strides); ++axis) {
    if (axis != point.axis) bits |= variable.strides[axis];
  }
  return bits & -bits;
}

bool Writer::is_vector(ValueId value, const Point& point, DType dtype) {
  return !is_virtual(value) && variable(value).dtype == dtype &&
         vector_width(variable(value), point) == point.width;
}

std::string Writer::address(ValueId value, const Point& point) {
  const Variable& source = variable(value);
  const std::string at = offset(source, point);
  return at == "0" ? source.name : fmt::format("&{}[{}]", source.name, at);
}

void Writer::transfer(const Variable& variable, const Point& point, const std::string& array,
                      bool store) {
  if (store && variable.replaces) {
    take_status();
    text("if (status[0] == 0)");
  }
  std::string at = offset(variable, point);
  const int64_t width = vector_width(variable, point);
  if (width < point.width && !point.guard.empty()) at = "(" + at + ")";
  if (width > 1) {
    const std::string helper = vector_helper(*this, variable.dtype, width, store);
    if (width == point.width) return line("{}({}, &{}[{}]);", helper, array, variable.name, at);
    return line("EACH(j, {0}) {1}({2} + {3} * j, &{4}[{5} + {3} * j]);", point.width / width,
                helper, array, width, variable.name, at);
  }
  if (point.width > 1) {
    const int64_t stride = variable.strides[point.axis];
    at += stride == 1 ? " + j" : " + j * " + number(variable.name + "_step", stride);
  }
  const std::string memory = fmt::format("{}[{}]", variable.name, at), held = array + lane(point);
  if (store) return line("{}{} = {};", each(point), memory, packed(*this, variable.dtype, held));
  line("{}{} = {};", each(point), held, unpacked(*this, variable.dtype, memory));
}

std::string Writer::read(ValueId value, const Point& point) {
  if (const auto held = registers_.find(value); held != registers_.end()) return held->second;
  if (stage.prologue && value == stage.prologue->outputs[0]) {
    return evaluate(*stage.prologue, point)[0] + lane(point);
  }
  const Variable& source = variable(value);
  std::string name = fresh(source.name + "_v");
  const std::string_view type = register_type(source.dtype);
  if (point.width == 1 || source.strides[point.axis] == 0) {
    const std::string memory = fmt::format("{}[{}]", source.name, offset(source, point));
    line("const {} {} = {};", type, name, unpacked(*this, source.dtype, memory));
    return name;
  }
  line("{} {}[{}];", type, name, point.width);
  transfer(source, point, name, false);
  return name + "[j]";
}

void Writer::hold(ValueId value, const Point& point, const std::string& array) {
  registers_[value] = array + lane(point);
}

std::string Writer::apply(const Program& program, std::span<const std::string> inputs,
                          int64_t width) {
  return evaluate(program, {.width = width}, [&](int32_t i) { return inputs[i]; })[0] + "[j]";
}

std::vector<std::string> Writer::evaluate(const Node& node, const Point& point) {
  return evaluate(node.as<Map>()->program, point,
                  [&](int32_t i) { return read(node.inputs[i], point); });
}

// Gives an array for each result.
std::vector<std::string> Writer::evaluate(const Program& program, const Point& point,
                                          const std::function<std::string(int32_t)>& input) {
  std::vector<std::string> values(program.code.size()), results;
  for (size_t i = 0; i < values.size(); ++i) {
    const Instruction& instruction = program.code[i];
    if (instruction.dtype == DType::f64) declare(dialect.enable_doubles);
    if (instruction.opcode == Opcode::input) {
      values[i] = input(instruction.args[0]);
    } else if (instruction.opcode == Opcode::literal) {
      values[i] = literal(instruction.value, instruction.dtype);
    }
  }
  for (const int32_t result : program.results) {
    results.push_back(fresh("result"));
    line("{} {}[{}];", register_type(program.code[result].dtype), results.back(), point.width);
  }
  text(each(point) + "{");
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].empty()) continue;
    const Instruction& instruction = program.code[i];
    const std::string formula =
        limits.tensor_cores && is_count_of_steps(program, i)
            ? count_of_steps(*this, values[instruction.args[0]], values[instruction.args[1]])
            : expression(*this, program, instruction, values, half);
    values[i] = fmt::format("v{}", i);
    line("const {} {} = {};", register_type(instruction.dtype), values[i], formula);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    line("{}{} = {};", results[i], lane(point), values[program.results[i]]);
  }
  close();
  return results;
}

void Writer::map(const Node& node, const Point& point) {
  const std::vector<std::string> results = evaluate(node, point);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_virtual(node.outputs[i])) transfer(variable(node.outputs[i]), point, results[i], true);
  }
}

void Writer::write(const Point& point, const std::string& element, size_t result) {
  const ValueId value = stage.anchor.outputs[result];
  const std::string name = fresh("value");
  line("{} {}[{}];", register_type(graph.dtype(value)), name, point.width);
  line("EACH(j, {}) {}[j] = {};", point.width, name, element);
  if (stage.epilogue) {
    hold(value, point, name);
    map(*stage.epilogue, point);
    registers_.erase(value);
  }
  if (!is_virtual(value)) transfer(variable(value), point, name, true);
}

void Writer::write_scratch(const Point& point, std::string_view element) {
  const Variable& target = variable(kScratch);
  const std::string name = fresh("value");
  line("{} {}[{}];", register_type(target.dtype), name, point.width);
  line("EACH(j, {}) {}[j] = {};", point.width, name, element);
  transfer(target, point, name, true);
}

void Writer::preload(const Point& point, int64_t turns, std::string_view locate) {
  if (!stage.epilogue) return;
  for (const ValueId value : stage.epilogue->inputs) preload(value, point, turns, locate);
}

void Writer::preload(ValueId value, const Point& point, int64_t turns, std::string_view locate) {
  if (value == stage.anchor.outputs[0] || registers_.contains(value)) return;
  const std::string name = variable(value).name + "_ahead";
  const DType dtype = graph.dtype(value);
  // Halves stay packed: they take fewer registers, and nothing waits for them until they are used.
  if (is_half(dtype) && 2 * point.width == kVectorBytes && is_vector(value, point, dtype)) {
    line("union {{ uint4 whole; uint pairs[4]; }} {}[{}];", name, turns);
    open("EACH(turn, {})", turns);
    text(locate);
    line("{}[turn].whole = *({}const uint4*){};\n}}", name, dialect.global, address(value, point));
    registers_[value] =
        unpacked(*this, dtype, fmt::format("(ushort)({}[turn].pairs[j / 2] >> j % 2 * 16)", name));
    return;
  }
  line("{} {}[{}][{}];", register_type(dtype), name, turns, point.width);
  open("EACH(turn, {})", turns);
  text(locate);
  line("EACH(j, {}) {}[turn][j] = {};\n}}", point.width, name, read(value, point));
  hold(value, point, name + "[turn]");
}

}  // namespace rabbet::gpu
