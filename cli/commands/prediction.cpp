#include "commands/prediction.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// A double does not hold every integer of 64 bits, so those are read from the tensor.
Json element_json(const Tensor& tensor, std::span<const double> numbers, int64_t index) {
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

Json outputs_json(std::span<const Tensor> outputs, std::span<const TensorInfo> infos) {
  Json json = Json::object();
  std::set<std::string_view> names;  // A model may list one output twice.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!names.insert(infos[i].name).second) continue;
    json.add(infos[i].name, nested_json(outputs[i], to_numbers(outputs[i])));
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

std::string elements_text(const Tensor& tensor) {
  constexpr size_t kMostShown = 10;  // More would not fit a line.
  constexpr int kFloatDigits = 6, kIntegerDigits = 19;
  if (!is_readable(tensor.dtype())) return "";
  const std::vector<double> numbers = to_numbers(tensor);
  const auto text = [&](double x) {
    return fmt::format("{:.{}g}", x,
                       is_readable_float(tensor.dtype()) ? kFloatDigits : kIntegerDigits);
  };
  if (numbers.size() <= kMostShown) {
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
    const Tensor& tensor = prediction.outputs[i];
    fmt::print("{}  {} {}  {}\n", printable(model.outputs()[i].name), name_of(tensor.dtype()),
               shape_text(tensor.shape()), elements_text(tensor));
  }
}

}  // namespace rabbet::cli
