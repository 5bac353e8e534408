#include "backend/cpu/integer/requantize.h"

#include "backend/cpu/parts/bytes.h"
#include "backend/cpu/parts/epilogue_reader.h"

namespace rabbet::cpu {
namespace {

// Takes round, clamp, + zero and the cast to a byte: all of them, or none.
bool take_rounding(EpilogueReader& reader, Requantize& finish) {
  EpilogueReader rest = reader;
  const Instruction* round = rest.next(Opcode::round);
  if (round == nullptr) return false;
  rest.take(round);
  Finish bounds;
  rest.take_clamp(bounds);
  float zero = 0;
  if (const Instruction* add = rest.next(Opcode::add)) {
    zero = rest.literal(rest.other(add));
    rest.take(add);
  }
  const Instruction* cast = rest.next(Opcode::cast);
  const auto whole = [](float x) { return x == std::round(x); };
  if (cast == nullptr || !is_byte(cast->dtype) || !(std::abs(zero) <= 255) || !whole(zero) ||
      !whole(bounds.low) || !whole(bounds.high) || bounds.low > bounds.high) {
    return false;
  }
  finish.flip = flip_of(cast->dtype);
  zero += static_cast<float>(finish.flip);
  finish.zero = static_cast<int16_t>(zero);
  finish.low = static_cast<int16_t>(std::clamp(bounds.low, -zero, 255 - zero));
  finish.high = static_cast<int16_t>(std::clamp(bounds.high, -zero, 255 - zero));
  reader.take(cast);
  return true;
}

}  // namespace

int32_t take_epilogue(const Site& site, const Arrangement& a, Requantize& finish) {
  Constant bias;
  int32_t reached = -1;
  if (site.stage.epilogue) {
    EpilogueReader reader(site.graph, *site.stage.epilogue, site.stage.anchor.outputs[0]);
    bias = reader.take_per_column(Opcode::add);
    if (const Instruction* cast = reader.next(Opcode::cast); cast && cast->dtype == DType::f32) {
      reader.take(cast);
      finish.scale = pack_entries(site, a, reader.take_per_column(Opcode::mul), 1.F);
      finish.to = take_rounding(reader, finish) ? Requantize::To::bytes : Requantize::To::reals;
      if (finish.to == Requantize::To::reals) {
        finish.shift = pack_entries(site, a, reader.take_per_column(Opcode::add), 0.F);
      }
    }
    reached = reader.value;
  }
  finish.bias = pack_entries(site, a, bias, int32_t{0});
  return reached;
}

}  // namespace rabbet::cpu
