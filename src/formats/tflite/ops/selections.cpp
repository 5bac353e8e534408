// Operators whose results' shapes depend on the data.
#include "formats/tflite/operators.h"
#include "ops/select.h"

namespace rabbet::tflite {
namespace {

// The coordinates of the elements that are not zero, one row each.
Results coordinates(const Call& call) {
  const HostFunction find = [](Host&, std::span<const Tensor> operands) {
    return std::vector{true_coordinates(operands[0], true)};
  };
  return call.builder().call(find, std::array{cast(call[0], DType::boolean)});
}

// The distinct values in order of appearance, and where each element stands among them.
Results unique(const Call& call) {
  const HostFunction find = [](Host&, std::span<const Tensor> operands) {
    const Distinct found = distinct_rows(operands[0].reshaped({operands[0].size(), 1}), false);
    return std::vector{found.firsts, found.inverse};
  };
  const auto found = call.builder().call(find, std::array{of_rank(call[0], 1)});
  return {gather(call[0], found[0], 0), cast(found[1], call.output(1).type.dtype)};
}

constexpr Operator kSelectionsTable[] = {
    {"WHERE", 109, coordinates, nullptr, Domain::stored},
    {"UNIQUE", 103, unique, nullptr, Domain::stored},
};

}  // namespace

const Operators kSelections = kSelectionsTable;

}  // namespace rabbet::tflite
