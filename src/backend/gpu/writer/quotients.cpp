#include "backend/gpu/writer/quotients.h"

#include <algorithm>
#include <cmath>

namespace rabbet::gpu {
namespace {

// With a step within this factor of 1, no remainder that matters underflows.
constexpr double kWidestStep = 0x1p40;
constexpr double kLargestZeroPoint = 0x1p16;

std::optional<double> size_of_literal(const Program& program, int32_t at) {
  if (program.code[at].opcode != Opcode::literal) return {};
  return std::abs(program.code[at].value.real);
}

// True if the value is only rounded, shifted by a zero point, and cast to at most 16 bits.
bool ends_as_code(const Program& program, size_t at) {
  const auto value = static_cast<int32_t>(at);
  if (std::ranges::count(program.results, value) > 0) return false;
  for (size_t i = at + 1; i < program.code.size(); ++i) {
    const auto& [opcode, dtype, args, unused] = program.code[i];
    if (std::count(args.begin(), args.begin() + info(opcode).arity, value) == 0) continue;
    if (opcode == Opcode::cast && is_integer(dtype) && bits_of(dtype) <= 16) continue;
    const bool shifts = opcode == Opcode::add &&
                        size_of_literal(program, args[1]).value_or(INFINITY) <= kLargestZeroPoint;
    if ((opcode != Opcode::round && !shifts) || !ends_as_code(program, i)) return false;
  }
  return true;
}

}  // namespace

bool is_count_of_steps(const Program& program, size_t at) {
  const Instruction& instruction = program.code[at];
  if (instruction.opcode != Opcode::div || instruction.dtype != DType::f32) return false;
  const double step = size_of_literal(program, instruction.args[1]).value_or(0);
  return step > 1 / kWidestStep && step < kWidestStep && ends_as_code(program, at);
}

// One correction by the exact remainder rounds a product with the rounded reciprocal correctly
// (Brisebarre, Muller and Raina, 2004).
std::string count_of_steps(KernelText& source, const std::string& value, const std::string& step) {
  source.function("float", "count_of_steps", "float a, float step",
                  "const float share = 1 / step, near = a * share;\n"
                  "return fabs(near) < 1e9f ? fma(fma(-near, step, a), share, near) : near;");
  return fmt::format("count_of_steps({}, {})", value, step);
}

}  // namespace rabbet::gpu
