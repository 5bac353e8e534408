// Operators whose results' shapes depend on the data.
#include "formats/tflite/operators.h"
#include "ops/select.h"

namespace rabbet::tflite {
namespace {

// The coordinates of the elements that are not zero, one row each.
Results coordinates(const Call& call) { return nonzero_coordinates(call[0], true); }

// The distinct values in order of appearance, and where each element stands among them.
Results unique(const Call& call) {
  const DistinctSlices found = distinct(of_rank(call[0], 1), 0, false);
  return {found.values, cast(found.inverse, call.output(1).type.dtype)};
}

constexpr Operator kSelectionsTable[] = {
    {"WHERE", 109, coordinates, nullptr, Domain::stored},
    {"UNIQUE", 103, unique, nullptr, Domain::stored},
};

}  // namespace

const Operators kSelections = kSelectionsTable;

}  // namespace rabbet::tflite
