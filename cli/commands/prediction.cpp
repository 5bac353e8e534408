#include "commands/prediction.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "io/element_texts.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// A double does not hold every integer of 64 bits, so those are read from the tensor.
Json element_json(const Tensor& tensor, std::span<const double> numbers, int64_t index) {
  if (tensor.dtype() == DType::string) return tensor.as<std::string>()[index];
  if (is_readable_float(tensor.dtype())) return numbers[index];
  if (tensor.dtype() == DType::boolean) return numbers[index] != 0;
  if (tensor.dtype() == DType::i64) return tensor.as<int64_t>()[index];
  if (tensor.dtype() == DType::u64) return tensor.as<uint64_t>()[index];
  return static_cast<int64_t>(numbers[index]);
}

// Lists inside lists, one level for each axis from `axis` on. `outer` is the row-major position
// along the axes before it.
Json nested_json(const Tensor& tensor, std::span<const double> numbers, size_t axis = 0,
                 int64_t outer = 0) {
  if (axis == tensor.shape().size()) return element_json(tensor, numbers, outer);
  const int64_t extent = tensor.shape()[axis];
  Json list = Json::array();
  for (int64_t i = 0; i < extent; ++i) {
    list.push(nested_json(tensor, numbers, axis + 1, outer * extent + i));
  }
  return list;
}

std::vector<double> numbers_if_any(const Tensor& array) {
  return array.holds_numbers() ? to_numbers(array) : std::vector<double>();
}

// An object for each row of the values.
Json maps_json(const Tensor& maps) {
  const Tensor& values = maps.items()[1];
  const ElementTexts keys(maps.items()[0]);
  const std::vector<double> numbers = numbers_if_any(values);
  const int64_t count = values.shape().back();
  const auto row_json = [&](int64_t row) {
    Json object = Json::object();
    for (int64_t i = 0; i < count; ++i)
      object.add(keys[i], element_json(values, numbers, row * count + i));
    return object;
  };
  if (maps.kind() == Tensor::Kind::map) return row_json(0);
  Json list = Json::array();
  for (int64_t row = 0; row < values.shape()[0]; ++row) list.push(row_json(row));
  return list;
}

Json tensor_json(const Tensor& tensor) {
  if (!tensor) return {};
  if (tensor.kind() == Tensor::Kind::array) return nested_json(tensor, numbers_if_any(tensor));
  if (tensor.kind() != Tensor::Kind::sequence) return maps_json(tensor);
  Json list = Json::array();
  for (const Tensor& item : tensor.items()) list.push(tensor_json(item));
  return list;
}

Json outputs_json(std::span<const Tensor> outputs, std::span<const TensorInfo> infos) {
  Json json = Json::object();
  std::set<std::string_view> names;  // A model may list one output twice.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!names.insert(infos[i].name).second) continue;
    json.add(infos[i].name, tensor_json(outputs[i]));
  }
  return json;
}

Json top_json(std::span<const TopClass> top) {
  Json json = Json::array();
  for (const auto& [index, label, score] : top) {
    json.push(Json::object({{"label", label}, {"index", index}, {"score", score}}));
  }
  return json;
}

constexpr int64_t kMostShown = 10;  // More would not fit a line.

// The first few of `count` texts.
template <class TextAt>
std::string first_texts(int64_t count, std::string_view separator, TextAt text_at) {
  std::vector<std::string> texts(std::min(count, kMostShown));
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = text_at(i);
  if (count > kMostShown) texts.emplace_back("...");
  return joined(texts, separator);
}

std::string numbers_summary(const Tensor& tensor) {
  constexpr int kFloatDigits = 6, kIntegerDigits = 19;
  if (!is_readable(tensor.dtype())) return "";
  const std::vector<double> numbers = to_numbers(tensor);
  const auto text = [&](double x) {
    return fmt::format("{:.{}g}", x,
                       is_readable_float(tensor.dtype()) ? kFloatDigits : kIntegerDigits);
  };
  if (std::ssize(numbers) <= kMostShown) {
    std::vector<std::string> items(numbers.size());
    std::transform(numbers.begin(), numbers.end(), items.begin(), text);
    return joined(items, " ");
  }
  const auto most = std::max_element(numbers.begin(), numbers.end());
  return fmt::format("least {}, mean {:.6g}, most {} at {}",
                     text(*std::min_element(numbers.begin(), numbers.end())),
                     std::accumulate(numbers.begin(), numbers.end(), 0.0) / numbers.size(),
                     text(*most), most - numbers.begin());
}

std::string elements_text(const Tensor& array) {
  if (array.holds_numbers()) return numbers_summary(array);
  return first_texts(array.size(), " ",
                     [&](size_t i) { return excerpt(array.as<std::string>()[i]); });
}

std::string element_text(const Tensor& array, int64_t index) {
  std::byte* const element = static_cast<std::byte*>(array.data()) + index * size_of(array.dtype());
  return elements_text(Tensor(array.dtype(), {}, element));
}

std::string map_text(const Tensor& maps, int64_t row) {
  const Tensor &keys = maps.items()[0], &values = maps.items()[1];
  return first_texts(keys.size(), ", ", [&](int64_t i) {
    return element_text(keys, i) + ": " + element_text(values, row * keys.size() + i);
  });
}

// The type and the contents, with a line for each of a sequence's first items.
std::string tensor_text(const Tensor& tensor) {
  std::string type = type_text(tensor);
  if (!tensor) return type;
  if (tensor.kind() == Tensor::Kind::array) return type + "  " + elements_text(tensor);
  if (tensor.kind() == Tensor::Kind::map) return type + "  " + map_text(tensor, 0);
  const bool holds_maps = tensor.kind() == Tensor::Kind::maps;
  const int64_t count = holds_maps ? tensor.items()[1].shape()[0] : std::ssize(tensor.items());
  return type + first_texts(count, "\n  ", [&](int64_t i) {
           return (i == 0 ? "\n  " : "") +
                  (holds_maps ? map_text(tensor, i) : tensor_text(tensor.items()[i]));
         });
}

}  // namespace

Json with_prediction(Json object, const Prediction& prediction, const Model& model) {
  if (!prediction.top.empty()) {
    object.add("top", top_json(prediction.top));
  } else if (!prediction.outputs.empty()) {
    object.add("outputs", outputs_json(prediction.outputs, model.outputs()));
  }
  return object;
}

void print_prediction(const Prediction& prediction, const Model& model) {
  for (const auto& [index, label, score] : prediction.top) {
    fmt::print("{:6.2f}%  {}\n", 100 * score,
               label.empty() ? fmt::format("class {}", index) : printable(label));
  }
  for (size_t i = 0; i < prediction.outputs.size() && prediction.top.empty(); ++i) {
    fmt::print("{}  {}\n", printable(model.outputs()[i].name), tensor_text(prediction.outputs[i]));
  }
}

}  // namespace rabbet::cli
