// Changes of element type.
#include <algorithm>

#include "formats/tflite/operators.h"

namespace rabbet::tflite {
namespace {

Results cast_to(const Call& call) {
  const bool from_complex = call.input(0).kind == TensorDef::Kind::complex;
  const bool to_complex = call.output().kind == TensorDef::Kind::complex;
  const Value y = cast(call[0], call.output().type.dtype);
  if (from_complex == to_complex) return y;
  if (from_complex) return pick(y, 0, 0);
  return stack(std::array{y, full(call.builder(), y.dtype(), y.shape(), 0)}, 0);
}

DType unsigned_type(size_t size) {
  return size == 1 ? DType::u8 : size == 2 ? DType::u16 : size == 4 ? DType::u32 : DType::u64;
}

// Between types of two sizes, the narrow one has a last axis more; its low bits come first.
Results reinterpret(const Call& call) {
  const DType to = call.output().type.dtype;
  const size_t from_size = size_of(call[0].dtype()), to_size = size_of(to);
  if (from_size == to_size) return bitcast(call[0], to);
  const auto [narrow, wide] = std::minmax(from_size, to_size);
  const auto parts = static_cast<int64_t>(wide / narrow);
  const Value shifts =
      positions(call.builder(), parts, 0, 1, unsigned_type(wide)) * static_cast<double>(8 * narrow);
  const Value bits = cast(bitcast(call[0], unsigned_type(from_size)), unsigned_type(wide));
  if (from_size > to_size) {
    const Value pieces = map(Opcode::shift_right, {unsqueeze(bits, -1), shifts});
    return bitcast(cast(pieces, unsigned_type(narrow)), to);
  }
  if (bits.dim(-1) != parts) fail("the last axis of {} must be {}", text(bits.shape()), parts);
  return bitcast(reduce(Reduce::Kind::sum, map(Opcode::shift_left, {bits, shifts}), {-1}, false),
                 to);
}

constexpr Operator kCastsTable[] = {
    {"BITCAST", 159, reinterpret, nullptr, Domain::stored},
    {"CAST", 53, cast_to, nullptr, Domain::special},
};

}  // namespace

const Operators kCasts = kCastsTable;

}  // namespace rabbet::tflite
