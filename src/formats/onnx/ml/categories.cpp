// Operators that look up keys, and those that take or give maps.
#include "formats/onnx/ml/scores.h"
#include "ir/evaluate.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/lookup.h"
#include "ops/strings.h"

namespace rabbet::onnx {
namespace {

KeyIndex index_of(const Tensor& keys) {
  if (!keys) fail("it has no list of keys or categories");
  return {keys, KeyIndex::Repeats::last_wins};
}

// `values`, and then what a key that is missing gives.
Constant with_default(const Tensor& values, const NodeAttributes& node, StringTable& strings) {
  if (!values) fail("it has no list of values");
  const DType dtype = values.dtype();
  Scalar fallback{.whole = node.integer("default_int64", -1)};
  if (is_float(dtype)) fallback.real = node.real("default_float", -0.0);
  if (dtype == kInterned) fallback.whole = strings.intern(node.string("default_string", "_Unused"));
  if (const Tensor given = node.list({"default_tensor"}, strings)) {
    if (type_of(given) != Type{dtype, {1}})
      fail("'default_tensor' must be one {}, but is {}", name_of(dtype), text(type_of(given)));
    fallback = element(given, 0);
  }
  const Tensor all(dtype, {values.size() + 1});
  copy_bytes(all.data(), values.data(), values.bytes());
  set_element(all, values.size(), fallback);
  return Constant::of(all);
}

PreparedLowering translation(const Tensor& keys, const Tensor& values, const NodeAttributes& node,
                             StringTable& strings) {
  return [index = index_of(keys), table = with_default(values, node, strings)](const Call& call) {
    return index.translate(call[0], call.builder.constant(table));
  };
}

// The input's type gives the direction.
PreparedLowering either_way(const Tensor& words, const Tensor& numbers, const NodeAttributes& node,
                            StringTable& strings) {
  return [encode = translation(words, numbers, node, strings),
          decode = translation(numbers, words, node, strings)](const Call& call) {
    return call[0].dtype() == kInterned ? encode(call) : decode(call);
  };
}

PreparedLowering map_categories(const NodeAttributes& node, StringTable& strings) {
  return either_way(node.list({"cats_strings"}, strings), node.list({"cats_int64s"}, strings), node,
                    strings);
}

PreparedLowering encode_labels(const NodeAttributes& node, StringTable& strings) {
  if (const Tensor words = node.list({"classes_strings"}, strings))
    return either_way(words, from_integers(DType::i64, words.shape(), iota(words.size())), node,
                      strings);
  return translation(
      node.list({"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}, strings),
      node.list({"values_tensor", "values_strings", "values_int64s", "values_floats"}, strings),
      node, strings);
}

PreparedLowering encode_one_hot(const NodeAttributes& node, StringTable& strings) {
  return [index = index_of(node.list({"cats_strings", "cats_int64s"}, strings)),
          required = !node.flag("zeros", true)](const Call& call) {
    const Value places = unsqueeze(index.find(call[0], required), -1);
    return cast(is_hot(places, index.size(), places.rank() - 1), DType::f32);
  };
}

// [1,size], with `fill` where no value goes. A place may also be `size`, which is left out.
Value spread_values(Value places, Value values, int64_t size, Value fill) {
  const Value all = emit(Scatter{Scatter::Kind::replace},
                         {broadcast_to(fill, {checked_add(size, 1)}), places, values});
  return unsqueeze(slice(all, 0, 0, size), 0);
}

PreparedLowering vectorize_map(const NodeAttributes& node, StringTable& strings) {
  const KeyIndex index = index_of(node.list({"string_vocabulary", "int64_vocabulary"}, strings));
  if (index.distinct() < index.size()) fail("its vocabulary has a key twice");
  return [index](const Call& call) {
    const auto [keys, values] = call.mapping(0);
    return spread_values(index.find(keys), values, index.size(), literal(values, 0));
  };
}

Results cast_map(const Call& call) {
  const auto to = call.choice<DType>(
      "cast_to", {{"TO_FLOAT", DType::f32}, {"TO_STRING", kInterned}, {"TO_INT64", DType::i64}});
  const auto [keys, given] = call.mapping(0);
  const Value values = cast_with_text(given, to, /*fixed=*/true);
  if (call.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE")
    return unsqueeze(
        gather(values, call.builder.add(TopK{0, keys.size(), false}, {&keys, 1})[1], 0), 0);
  const int64_t size = positive(call.integer("max_map", 1), "max_map");
  const Value zero = full(call.builder, DType::i64, {1}, 0);
  return spread_values(unwrapped(minimum(keys, Extent(size)), size + 1), values, size,
                       cast_with_text(zero, to, /*fixed=*/true));
}

PreparedLowering zip_maps(const NodeAttributes& node, StringTable& strings) {
  return [labels = class_labels(node, strings)](const Call& call) {
    const Value values = as_rows(call[0]);
    expect_size(labels.type().size(), values.dim(1), "classlabels");
    return AnyValue(Mapping{call.builder.constant(labels), values});
  };
}

constexpr Operator kCategoriesTable[] = {
    {"ai.onnx.ml.CastMap", cast_map, 1, "cast_to map_form max_map"},
    {"ai.onnx.ml.CategoryMapper", nullptr, 1,
     "cats_int64s cats_strings default_int64 default_string", map_categories},
    {"ai.onnx.ml.DictVectorizer", nullptr, 1, "int64_vocabulary string_vocabulary", vectorize_map},
    {"ai.onnx.ml.LabelEncoder", nullptr, 1,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats "
     "keys_int64s "
     "keys_strings keys_tensor values_floats values_int64s values_strings values_tensor",
     encode_labels},
    {"ai.onnx.ml.OneHotEncoder", nullptr, 1, "cats_int64s cats_strings zeros", encode_one_hot},
    {"ai.onnx.ml.ZipMap", nullptr, 1, "classlabels_int64s classlabels_strings", zip_maps},
};

}  // namespace

const Operators kCategories = kCategoriesTable;

}  // namespace rabbet::onnx
