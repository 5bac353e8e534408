#include "io/json_input.h"

#include "io/elements.h"
#include "io/messages.h"

namespace rabbet::cli {
namespace {

using JsonValue = nlohmann::json;

[[noreturn]] void unexpected_json(std::string_view expected, const JsonValue& found) {
  stop("expected {}, found {}", expected,
       found.is_array()    ? fmt::format("a list of {}", found.size())
       : found.is_object() ? "an object"
       : found.is_string() ? "the string " + excerpt(found.get<std::string>())
                           : found.dump());
}

void add_json_scalar(Elements& elements, DType dtype, const JsonValue& value) {
  if (value.is_structured() || value.is_string() != (dtype == DType::string) ||
      !elements.add(value.is_string() ? value.get<std::string>() : value.dump())) {
    unexpected_json(elements.expected(), value);
  }
}

void add_json_lists(Elements& elements, DType dtype, const JsonValue& value,
                    std::span<const int64_t> shape) {
  if (shape.empty()) return add_json_scalar(elements, dtype, value);
  if (!value.is_array() || std::ssize(value) != shape[0])
    unexpected_json(fmt::format("a list of {}, like the first", shape[0]), value);
  for (const JsonValue& item : value) add_json_lists(elements, dtype, item, shape.subspan(1));
}

Tensor json_array(const JsonValue& value, DType dtype) {
  constexpr size_t kMostLevels = 64;
  Shape shape;
  for (const JsonValue* first = &value; first->is_array(); first = &first->front()) {
    if (shape.size() == kMostLevels) stop("expected at most {} levels of lists", kMostLevels);
    shape.push_back(std::ssize(*first));
    if (first->empty()) break;
  }
  Elements elements(dtype);
  add_json_lists(elements, dtype, value, shape);
  return elements.take(shape);
}

Tensor json_maps(std::span<const JsonValue> maps, const TensorInfo& info) {
  Elements keys(info.key_dtype), values(info.dtype);
  for (const JsonValue& map : maps) {
    if (!map.is_object()) unexpected_json("an object", map);
    if (map.size() != maps[0].size()) stop("expected the same keys in every map");
    for (const auto& [key, value] : map.get_ref<const JsonValue::object_t&>()) {
      if (!maps[0].contains(key)) stop("expected the same keys in every map");
      if (&map == maps.data() && !keys.add(key))
        stop("expected {} as a key, found {}", keys.expected(), excerpt(key));
      add_json_scalar(values, info.dtype, value);
    }
  }
  const int64_t count = maps.empty() ? 0 : std::ssize(maps[0]);
  const Shape shape =
      info.kind == Tensor::Kind::map ? Shape{count} : Shape{std::ssize(maps), count};
  return Tensor::map(keys.take({count}), values.take(shape));
}

}  // namespace

JsonValue parse_json_input(std::string_view text) {
  try {
    return JsonValue::parse(text);
  } catch (const JsonValue::exception& error) {
    // It starts with a code in brackets, and may end in a token of any length.
    const std::string_view message = error.what();
    stop("expected JSON: {:.200}", message.substr(message.find("] ") + 2));
  }
}

Tensor json_input(const JsonValue& value, const TensorInfo& info) try {
  if (value.is_null() && info.is_optional) return {};
  if (info.kind == Tensor::Kind::array) return json_array(value, info.dtype);
  if (info.kind == Tensor::Kind::map) return json_maps({&value, 1}, info);
  if (!value.is_array()) unexpected_json("a list", value);
  if (info.kind == Tensor::Kind::maps)
    return json_maps(value.get_ref<const JsonValue::array_t&>(), info);
  std::vector<Tensor> arrays;
  for (const JsonValue& item : value) arrays.push_back(json_array(item, info.dtype));
  return Tensor::sequence(info.dtype, std::move(arrays));
} catch (const Error& error) {
  stop("input '{}' is {}: {}", info.name, type_text(info), error.what());
}

}  // namespace rabbet::cli
