#include "ir/cell.h"

#include "base/error.h"

namespace rabbet {

Program Cell::program(const Line& map) const {
  Program alone;
  Instruction instruction{map.opcode, map.dtype};
  for (int32_t i = 0; i < std::ssize(map.args); ++i)
    instruction.args[i] = alone.input(i, lines[map.args[i].line].dtype);
  alone.results = {alone.add(instruction)};
  return alone;
}

int64_t Cell::work() const {
  int64_t work = 0;
  for (const Line& line : lines) {
    const bool sums = line.kind == Line::Kind::product || line.kind == Line::Kind::fold;
    work += line.size * (sums ? line.args[0].size : 1);
  }
  return work;
}

int64_t checked_length(int64_t length, int64_t steps) {
  if (length < 0 || length > steps)
    fail(Error::Kind::argument, "a sequence has length {}, of {} steps", length, steps);
  return length;
}

}  // namespace rabbet
