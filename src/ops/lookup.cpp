#include "ops/lookup.h"

#include "base/error.h"
#include "base/radix_sort.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "ir/value_ops.h"
#include "ops/host_code.h"

namespace rabbet {
namespace {

int64_t key_bits(const Tensor& keys, int64_t i) {
  const Scalar key = element(keys, i);
  return is_float(keys.dtype()) ? sort_key(key.real) : key.whole;
}

}  // namespace

struct KeyIndex::Table : std::unordered_map<int64_t, int64_t> {};

KeyIndex::KeyIndex(const Tensor& keys, Repeats repeats) : dtype_(keys.dtype()), size_(keys.size()) {
  const auto table = std::make_shared<Table>();
  Pace pace;
  for (int64_t i = 0; i < size_; ++i, pace()) {
    const int64_t at = repeats == Repeats::last_wins ? i : size_ - 1 - i;
    (*table)[key_bits(keys, at)] = at;
  }
  table_ = table;
}

int64_t KeyIndex::distinct() const { return std::ssize(*table_); }

Value KeyIndex::find(Value x, bool required) const {
  const auto compute = [table = table_, size = size_, required](Host& host,
                                                                std::span<const Tensor> in) {
    const Tensor places = tensor_on(host, DType::i32, in[0].shape());
    Pace pace;
    for (int64_t i = 0; i < places.size(); ++i, pace()) {
      const int64_t key = key_bits(in[0], i);
      const auto found = table->find(key);
      if (found == table->end() && required) {
        fail(Error::Kind::argument, "'{:.100}' is not among the model's categories",
             in[0].dtype() == kInterned ? std::string(host.strings()[key]) : std::to_string(key));
      }
      places.as<int32_t>()[i] = static_cast<int32_t>(found == table->end() ? size : found->second);
    }
    return std::vector{places};
  };
  return call_host(x.builder(), compute, {DType::i32, x.shape()}, {cast(x, dtype_)});
}

Value KeyIndex::translate(Value x, Value values) const {
  if (values.shape() != Extents{size_ + 1})
    fail("there are {} keys, but {} values", size_, values.size() - 1);
  return gather(values, find(x), 0);
}

}  // namespace rabbet
