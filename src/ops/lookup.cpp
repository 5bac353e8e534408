#include "ops/lookup.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/radix_sort.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

// What stands for NaN among whole keys.
constexpr int64_t kNanKey = INT64_MIN;

// Exporters cast a column of floats to its categories' type, which must not make NaN the key 0.
Value whole_keys(Value x) {
  const Node* node = x.producer();
  const Map* map = node != nullptr ? node->as<Map>() : nullptr;
  const bool is_cast = map != nullptr && map->program.is_cast();
  const Value given = is_cast ? Value(x.builder(), node->inputs[0]) : x;
  x = cast(x, DType::i64);
  return is_float(given.dtype()) ? where(equal(given, given), x, Extent(kNanKey)) : x;
}

}  // namespace

// Open addressing, at most a quarter full. A free place has the position of a missing key.
struct KeyIndex::Table {
  explicit Table(int64_t keys)
      : missing(keys), places(std::bit_ceil<size_t>(4 * keys + 1), {0, keys}) {}

  // Its own, or else the free one that it would take.
  size_t place_of(int64_t key) const {
    const size_t last = places.size() - 1;
    size_t at = mix(0, key) & last;
    while (places[at].key != key && places[at].position != missing) at = (at + 1) & last;
    return at;
  }

  template <class T>
  void find_all(std::span<const T> keys, int32_t* positions) const {
    Pace pace;
    for (const T key : keys) {
      pace();
      *positions++ = static_cast<int32_t>(places[place_of(sort_key(key))].position);
    }
  }

  int64_t missing;
  std::vector<Keyed> places;
};

KeyIndex::KeyIndex(const Tensor& keys, Repeats repeats) : dtype_(keys.dtype()), size_(keys.size()) {
  const auto table = std::make_shared<Table>(size_);
  Pace pace;
  for (int64_t i = 0; i < size_; ++i, pace()) {
    const Scalar given = element(keys, i);
    const int64_t key = is_float(dtype_) ? sort_key(given.real) : given.whole;
    Keyed& place = table->places[table->place_of(key)];
    distinct_ += place.position == size_;
    if (place.position == size_ || repeats == Repeats::last_wins) place = {key, i};
  }
  table_ = table;
}

Value KeyIndex::find(Value x, bool required) const {
  const auto compute = [table = table_, required, names = x.builder().names](
                           Host& host, std::span<const Tensor> in) {
    const Tensor &keys = in[0], result = tensor_on(host, DType::i32, keys.shape());
    const std::span positions = result.as<int32_t>();
    if (keys.dtype() == DType::f64) table->find_all(keys.as<const double>(), positions.data());
    if (keys.dtype() == DType::i64) table->find_all(keys.as<const int64_t>(), positions.data());
    if (keys.dtype() == kInterned)
      table->find_all(keys.as<const StringTable::Handle>(), positions.data());
    const auto missing = required ? std::ranges::find(positions, table->missing) : positions.end();
    if (missing == positions.end()) return std::vector{result};
    const Scalar key = element(keys, missing - positions.begin());
    const bool is_nan = keys.dtype() == DType::i64 && key.whole == kNanKey;
    fail(Error::Kind::argument, "'{:.100}' is not among the categories of node '{}'",
         keys.dtype() == kInterned ? std::string(host.strings()[key.whole])
                                   : fmt::format("{}", is_nan ? NAN : real(key, keys.dtype())),
         names.empty() ? "" : names[0]);
  };
  x = cast(x, dtype_);
  if (dtype_ != kInterned) x = is_float(dtype_) ? cast(x, DType::f64) : whole_keys(x);
  return call_host(x.builder(), compute, {DType::i32, x.shape()}, {x});
}

Value KeyIndex::translate(Value x, Value values) const {
  if (values.shape() != Extents{size_ + 1})
    fail("there are {} keys, but {} values", size_, values.size() - 1);
  return gather(values, find(x), 0);
}

}  // namespace rabbet
