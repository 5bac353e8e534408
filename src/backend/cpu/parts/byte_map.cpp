#include "backend/cpu/parts/byte_map.h"

#include <algorithm>
#include <cmath>

#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/simd/byte_loops.h"

namespace rabbet::cpu {
namespace {

ByteMap tabulate(const Program& program, int32_t input, int32_t result) {
  constexpr int64_t kEntries = 256;
  std::vector<Scalar> registers(program.code.size() * kEntries);
  for (int64_t i = 0; i < kEntries; ++i) {
    const auto byte = static_cast<uint8_t>(i);
    registers[input * kEntries + i] = load(program.code[input].dtype, &byte);
  }
  interpret(program, kEntries, registers.data());
  ByteMap map{byte_loops().look_up, {input}, std::vector<std::byte>(kEntries)};
  for (int64_t i = 0; i < kEntries; ++i) {
    store(program.code[result].dtype, &map.parameters[i], registers[result * kEntries + i]);
  }
  return map;
}

// Steps back through a program along first arguments.
struct BackwardReader {
  const Program& program;
  int32_t value;

  const Instruction& here() const { return program.code[value]; }
  bool take(Opcode opcode) {
    if (here().opcode != opcode) return false;
    value = here().args[0];
    return true;
  }
  // Only if the other arguments are float32 literals, which go to `numbers`.
  void take(Opcode opcode, std::initializer_list<float*> numbers) {
    if (here().opcode != opcode || here().dtype != DType::f32) return;
    const auto argument = [&](size_t i) { return program.code[here().args[i + 1]]; };
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (argument(i).opcode != Opcode::literal || std::isnan(argument(i).value.real)) return;
    }
    for (size_t i = 0; i < numbers.size(); ++i) {
      *numbers.begin()[i] = static_cast<float>(argument(i).value.real);
    }
    take(opcode);
  }
};

bool is_unsigned_byte(float zero) { return zero >= 0 && zero <= 255 && zero == std::round(zero); }
// No step with such scales gives NaN.
constexpr float kLeastTameScale = 1e-15F, kMostTameScale = 1e15F;
bool is_tame(float scale) { return scale > kLeastTameScale && scale < kMostTameScale; }

bool take_decoding(BackwardReader at, BytePair::Code& code, ByteMap& map) {
  at.take(Opcode::mul, {&code.scale});
  at.take(Opcode::sub, {&code.zero});
  if (!at.take(Opcode::cast) || at.here().opcode != Opcode::input) return false;
  code.flip = flip_of(at.here().dtype);
  code.zero += static_cast<float>(code.flip);
  map.inputs.push_back(at.value);
  return is_unsigned_byte(code.zero) && is_tame(code.scale);
}

std::optional<ByteMap> find_pair(const Program& program, int32_t result) {
  BytePair pair{.low = -HUGE_VALF, .high = HUGE_VALF};
  BackwardReader at{program, result};
  pair.out.flip = flip_of(at.here().dtype);
  if (!at.take(Opcode::cast) || at.here().dtype != DType::f32) return {};
  at.take(Opcode::add, {&pair.out.zero});
  pair.out.zero += static_cast<float>(pair.out.flip);
  if (!at.take(Opcode::round) || !is_unsigned_byte(pair.out.zero)) return {};
  pair.divides = at.here().opcode == Opcode::div;
  at.take(pair.divides ? Opcode::div : Opcode::mul, {&pair.out.scale});
  if (!is_tame(pair.out.scale)) return {};
  if (at.here().opcode == Opcode::clamp) {
    at.take(Opcode::clamp, {&pair.low, &pair.high});
  } else {
    at.take(Opcode::max, {&pair.low});
  }
  // Scaling keeps the order, so one clamp after it serves for the program's and for the cast's.
  for (float* bound : {&pair.low, &pair.high}) {
    *bound = std::clamp(pair.divides ? *bound / pair.out.scale : *bound * pair.out.scale,
                        -pair.out.zero, 255 - pair.out.zero);
  }

  const auto& [opcode, dtype, args, value] = at.here();
  ByteMap map{byte_loops().pair};
  if (!is_arithmetic(opcode) || opcode == Opcode::div ||
      !take_decoding({program, args[0]}, pair.a, map) ||
      !take_decoding({program, args[1]}, pair.b, map)) {
    return {};
  }
  if (opcode == Opcode::sub) pair.b.scale = -pair.b.scale;
  pair.multiplies = opcode == Opcode::mul;
  const auto bytes = std::as_bytes(std::span(&pair, 1));
  map.parameters.assign(bytes.begin(), bytes.end());
  return map;
}

}  // namespace

std::optional<ByteMap> find_byte_map(const Program& program, int32_t result) {
  const Instruction& last = program.code[result];
  if (!is_byte(last.dtype) || is_leaf(last.opcode)) return {};
  std::vector<int32_t> inputs;
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  int64_t steps = 0;
  for (int32_t v = result; v >= 0; --v) {
    if (!needed[v]) continue;
    const Instruction& each = program.code[v];
    if (each.opcode == Opcode::input && !is_byte(each.dtype)) return {};
    if (each.opcode == Opcode::input) inputs.push_back(v);
    steps += is_leaf(each.opcode) ? 0 : 1;
    for (int i = 0; i < info(each.opcode).arity; ++i) needed[each.args[i]] = true;
  }
  // One instruction is quicker than a table.
  const bool is_alone = steps == 1 && last.opcode != Opcode::cast;
  if (is_alone && loops().find(last.opcode, last.dtype, last.dtype) != nullptr) return {};
  if (inputs.size() == 1) return tabulate(program, inputs[0], result);
  return inputs.size() == 2 ? find_pair(program, result) : std::nullopt;
}

}  // namespace rabbet::cpu
