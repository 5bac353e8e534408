// Chooses a Mapper's loops: one for each instruction, or for a few that have one together.
#include <algorithm>

#include "backend/cpu/parts/byte_map.h"
#include "backend/cpu/parts/epilogue_reader.h"
#include "backend/cpu/parts/mapper.h"

namespace rabbet::cpu {
namespace {

// One instruction on inputs of its arguments' types.
Program isolate(const Program& program, Instruction instruction) {
  Program alone;
  for (int i = 0; i < info(instruction.opcode).arity; ++i) {
    instruction.args[i] = alone.input(i, program.code[instruction.args[i]].dtype);
  }
  alone.add(instruction);
  return alone;
}

}  // namespace

// Empty if the steps up to `result` have no loop of their own.
std::optional<Mapper::Action> Mapper::byte_action(const Program& program, int32_t result) {
  const std::optional<ByteMap> map = find_byte_map(program, result);
  if (!map || std::ssize(slots_) == kMostSlots) return {};
  Action action{map->loop, {result}};
  for (const int32_t input : map->inputs) action.slots[++action.arity] = input;
  action.slots[++action.arity] = add_literal(map->parameters, 1);
  return action;
}

std::optional<Mapper::Action> Mapper::gate_action(const Program& program, int32_t result) {
  const std::optional<GateSteps> gate = find_gate(program, program.code[result]);
  if (!gate || std::ssize(slots_) == kMostSlots) return {};
  std::array<float, kSpreadBytes / sizeof(float)> limits{};
  limits.fill(gate->limit);
  const int limit = add_literal(std::as_bytes(std::span(limits)), sizeof(float));
  return Action{loops().gate, {result, gate->x, gate->y, limit}, 3};
}

int Mapper::add_literal(std::span<const std::byte> bytes, int size) {
  slots_.push_back({std::ssize(literals_), size, true, true});
  literals_.insert(literals_.end(), bytes.begin(), bytes.end());
  return static_cast<int>(slots_.size()) - 1;
}

void Mapper::add_actions(const Program& program) {
  const auto size = static_cast<int>(program.code.size());
  actions_.reserve(size - operands_);
  SmallVector<int, 32> uses(size);
  SmallVector<Action, 2> joined;  // The last first.
  for (const int32_t result : program.results) ++uses[result];
  for (int v = size - 1; v >= 0; --v) {
    if (uses[v] == 0) continue;
    const Instruction& instruction = program.code[v];
    if (const std::optional<Action> action = byte_action(program, v)) {
      joined.push_back(*action);
    } else if (const std::optional<Action> gate = gate_action(program, v)) {
      joined.push_back(*gate);
      ++uses[gate->slots[1]];
      ++uses[gate->slots[2]];
    } else {
      for (int i = 0; i < info(instruction.opcode).arity; ++i) ++uses[instruction.args[i]];
    }
  }
  for (int v = 0; v < size; ++v) {
    const Instruction& instruction = program.code[v];
    const auto& [opcode, dtype, args, value] = instruction;
    const int arity = info(opcode).arity;
    if (arity == 0 || uses[v] == 0) continue;
    if (!joined.empty() && joined.back().slots[0] == v) {
      actions_.push_back(joined.back());
      joined.pop_back();
      continue;
    }
    Action action{loops().find(opcode, program.code[args[arity - 1]].dtype, dtype),
                  {v, args[0], args[1], args[2]},
                  arity};
    slots_[v].uniform =
        is_inner(program, v) && std::all_of(args.begin(), args.begin() + arity,
                                            [&](int32_t a) { return slots_[a].uniform; });
    if (action.loop == nullptr) {
      action.scalar = static_cast<int>(scalars_.size());
      scalars_.push_back(isolate(program, instruction));
    }
    if (opcode == Opcode::add && dtype == DType::f32 && !actions_.empty()) {
      const auto [product, a, b, unused] = actions_.back().slots;
      if (program.code[product].opcode == Opcode::mul && actions_.back().arity == 2 &&
          uses[product] == 1 && (args[0] == product || args[1] == product)) {
        action = {loops().mul_add, {v, a, b, args[0] + args[1] - product}, 3};
        actions_.pop_back();
      }
    }

    actions_.push_back(action);
    if (opcode == Opcode::cast) fuse_quantize(program, uses);
    if (opcode == Opcode::mul && dtype == DType::f32) fuse_dequantize(program, uses);
    if (dtype == DType::f32) fuse_relu(program, uses);
  }
}

// Makes one action of the last cast and its steps, if they are cast(round(x / scale) + zero).
// A zero of 0 has been dropped from those.
void Mapper::fuse_quantize(const Program& program, std::span<const int> uses) {
  const int result = actions_.back().slots[0];
  const auto step_before = [&](int v, Opcode opcode) {
    const int step = v < 0 ? v : program.code[v].args[0];
    return step >= 0 && program.code[step].opcode == opcode && uses[step] == 1 ? step : -1;
  };
  const int sum = step_before(result, Opcode::add);
  const int rounded = step_before(sum < 0 ? result : sum, Opcode::round);
  const int quotient = step_before(rounded, Opcode::div);
  if (quotient < 0 || program.code[quotient].dtype != DType::f32) return;
  const int x = program.code[quotient].args[0], scale = program.code[quotient].args[1];
  const Loop loop = loops().find_quantize(program.code[result].dtype);
  if (loop == nullptr || slots_[result].uniform || std::ssize(slots_) == kMostSlots) return;
  const int zero = sum < 0 ? add_literal(std::array<std::byte, kSpreadBytes>{}, sizeof(float))
                           : program.code[sum].args[1];
  actions_.back() = {loop, {result, x, scale, zero}, 3};
  std::erase_if(actions_, [&](const Action& action) {
    return action.slots[0] == sum || action.slots[0] == rounded || action.slots[0] == quotient;
  });
}

// The same for (cast(x) - zero) * scale.
void Mapper::fuse_dequantize(const Program& program, std::span<const int> uses) {
  const auto [result, difference, scale, unused] = actions_.back().slots;
  if (program.code[difference].opcode != Opcode::sub || uses[difference] != 1) return;
  const int wide = program.code[difference].args[0], zero = program.code[difference].args[1];
  if (program.code[wide].opcode != Opcode::cast || uses[wide] != 1) return;
  const int x = program.code[wide].args[0];
  const Loop loop = loops().find_dequantize(program.code[x].dtype);
  if (loop == nullptr || slots_[wide].uniform) return;
  actions_.back() = {loop, {result, x, zero, scale}, 3};
  std::erase_if(actions_, [&, difference = difference](const Action& action) {
    return action.slots[0] == wide || action.slots[0] == difference;
  });
}

// Joins the last actions into max(a * b + c, 0), or into x < 0 ? x * slope : x.
void Mapper::fuse_relu(const Program& program, std::span<const int> uses) {
  const auto [result, a, b, c] = actions_.back().slots;
  // Whether the action so far from the end gives v, for the last one alone.
  const auto feeds = [&](int64_t back, int v) {
    return std::ssize(actions_) >= back && actions_.end()[-back].slots[0] == v && uses[v] == 1;
  };
  const Opcode opcode = program.code[result].opcode;
  if (opcode == Opcode::max &&
      ((feeds(2, a) && is_zero(program, b)) || (feeds(2, b) && is_zero(program, a))) &&
      actions_.end()[-2].loop == loops().mul_add) {
    actions_.pop_back();
    actions_.back().loop = loops().mul_add_relu;
    actions_.back().slots[0] = result;
  } else if (opcode == Opcode::select &&
             ((feeds(3, a) && feeds(2, b)) || (feeds(3, b) && feeds(2, a)))) {
    const int32_t slopes = prelu_slopes(program, program.code[result]);
    if (slopes < 0) return;
    actions_.resize(actions_.size() - 2);
    actions_.back() = {loops().prelu, {result, c, slopes}, 2};
  }
}

}  // namespace rabbet::cpu
