#include "commands/dataset.h"

#include <algorithm>
#include <cmath>

#include "commands/batches.h"
#include "io/npy.h"
#include "io/read.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// Makes `all` on the first call.
void put_row(const Tensor& row, Tensor& all, int64_t at, int64_t rows) {
  Shape shape = row.shape();
  if (shape.empty()) {
    all = row;
    return;
  }
  shape[0] = rows;
  if (!all) all = Tensor(row.dtype(), shape);
  if (all.shape() != shape) stop("the data has changed since it was checked");
  const Tensor place = some_rows(all, at, 1);
  if (row.holds_numbers()) {
    std::copy_n(static_cast<const std::byte*>(row.data()), row.bytes(),
                static_cast<std::byte*>(place.data()));
  } else {
    std::ranges::copy(row.as<std::string>(), place.as<std::string>().begin());
  }
}

Shape declared_extents(const TensorInfo& info) {
  Shape shape;
  for (const Dimension& axis : info.shape) shape.push_back(axis.extent);
  return shape;
}

}  // namespace

Examples gather(const Dataset& data, std::span<const int64_t> indices, int64_t unit) {
  const int64_t count = std::ssize(indices), rows = (count + unit - 1) / unit * unit;
  Examples batch, one;
  for (int64_t at = 0; at < rows; ++at) {
    if (at < count) one = data.read(indices[at]);
    for (const auto& [name, row] : one.inputs) put_row(row, batch.inputs[name], at, rows);
    if (one.target) put_row(one.target, batch.target, at, rows);
  }
  if (rows > count && batch.target)
    std::ranges::fill(some_rows(batch.target, count, rows - count).as<int64_t>(), kSkippedLabel);
  return batch;
}

int64_t batch_unit(std::span<const TensorInfo> inputs) {
  int64_t unit = 1;
  for (const TensorInfo& input : inputs) {
    if (!input.shape.empty()) unit = std::max(unit, input.shape[0].extent);
  }
  return unit;
}

Shape output_shape(const Model& model, const Arguments& arguments, const Dataset& data) {
  if (model.outputs().empty()) stop("the model has no output to take a loss on");
  const TensorInfo& output = model.outputs()[0];
  Shape shape = declared_extents(output);
  if (shape.empty() || shape.back() < 0) {
    const std::vector<int64_t> first(batch_unit(model.inputs()), 0);
    // Another model, so that what it packs is not kept.
    const Model trial(arguments.model, arguments.options);
    shape = trial.run(gather(data, first, 1).inputs).at(output.name).shape();
  }
  if (shape.empty()) stop("the first output, '{}', has no row for each example", output.name);
  return {shape.begin() + 1, shape.end()};
}

std::optional<int64_t> asked_classes(const Arguments& arguments, int64_t count) {
  if (arguments.training.classes) return arguments.training.classes;
  return arguments.new_head ? std::optional(count) : std::nullopt;
}

std::optional<int64_t> classes_for_names(const Arguments& arguments, const Dataset& data,
                                         const Shape& output) {
  const int64_t count = std::ssize(data.class_names);
  if (count < 2) stop("{}: expected two classes or more, found {}", arguments.dataset, count);
  if (arguments.loss == "mse")
    stop("{} holds classes, which --loss mse cannot learn", arguments.dataset);
  if (arguments.training.classes.value_or(count) != count) {
    stop("{} holds {} classes, not --classes {}", arguments.dataset, count,
         *arguments.training.classes);
  }
  return output.empty() || output.back() != count ? count : asked_classes(arguments, count);
}

Tensor label_tensor(int64_t label, const Shape& output) {
  Tensor tensor(DType::i64, Shape(std::max<size_t>(1, output.size()), 1));
  tensor.as<int64_t>()[0] = label;
  return tensor;
}

std::vector<int64_t> rows_with_labels(const Tensor& target, Notes& notes) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < target.shape()[0]; ++row) {
    const Tensor one = some_rows(target, row, 1);
    if (one.dtype() != DType::i64 ||
        std::ranges::count(one.as<int64_t>(), kSkippedLabel) < one.size())
      rows.push_back(row);
  }
  if (rows.empty()) stop("the data has no label but {}, which is skipped", kSkippedLabel);
  if (const int64_t left_out = target.shape()[0] - std::ssize(rows); left_out > 0)
    notes.add(fmt::format("{} example(s) have no label, and are left out", left_out));
  return rows;
}

Arguments for_one_example(const Model& model, Arguments arguments) {
  for (const TensorInfo& input : model.inputs()) {
    Shape shape = target_shape(model, input, arguments.shapes);
    if (shape.empty()) continue;
    shape[0] = 1;
    std::erase_if(arguments.shapes,
                  [&](const auto& named) { return find_input(model, named.first) == &input; });
    arguments.shapes[input.name] = shape;
  }
  return arguments;
}

std::optional<Shape> fitted_shape(const Shape& shape, const TensorInfo& input) {
  Shape wanted = declared_extents(input), more = shape;
  more.insert(more.begin(), 1);
  if (!input.has_rank) return shape.empty() || shape[0] != 1 ? more : shape;
  if (wanted.empty()) return std::nullopt;
  wanted[0] = 1;
  const auto fits = [](int64_t extent, int64_t want) { return want < 0 || extent == want; };
  const Shape fewer(shape.begin() + (!shape.empty() && shape[0] == 1 ? 1 : 0), shape.end());
  for (const Shape& candidate : {shape, more, fewer}) {
    if (std::ranges::equal(candidate, wanted, fits)) return candidate;
  }
  // The axes that are longer than 1 take the places of the input's, in order.
  Shape longer = shape, places = wanted;
  std::erase(longer, 1);
  std::erase(places, 1);
  if (!std::ranges::equal(longer, places, fits)) return std::nullopt;
  auto next = longer.begin();
  for (int64_t& extent : wanted) extent = extent == 1 ? 1 : *next++;
  return wanted;
}

Tensor fitted(const Tensor& example, const TensorInfo& input) {
  const std::optional<Shape> shape = fitted_shape(example.shape(), input);
  if (!shape || input.kind != Tensor::Kind::array) {
    stop("input '{}' is {}, but an example is {}", input.name, type_text(input),
         type_text(example));
  }
  if (example.dtype() != input.dtype && !input.quantization.scales.empty())
    stop("input '{}' is quantized: expected {}, found {}", input.name, name_of(input.dtype),
         name_of(example.dtype()));
  return converted(example, input.dtype).reshaped(*shape);
}

Tensor converted(const Tensor& array, DType dtype) {
  const bool is_real = is_readable_float(dtype);
  if (array.dtype() == dtype && !is_real) return array;
  if (!is_readable(array.dtype()) || !is_readable(dtype))
    stop("expected {}, found {}", name_of(dtype), name_of(array.dtype()));
  const std::vector<double> given = to_numbers(array);
  const Tensor result = array.dtype() == dtype ? array : from_numbers(given, dtype, array.shape());
  const std::vector<double> kept = to_numbers(result);
  for (size_t i = 0; i < given.size(); ++i) {
    if (std::isnan(given[i])) stop("expected numbers, found NaN");
    const bool is_lost = is_real ? std::isinf(kept[i]) != std::isinf(given[i])
                                 : kept[i] != given[i] || (dtype == DType::boolean && kept[i] > 1);
    if (is_lost) stop("expected values that {} holds, found {}", name_of(dtype), given[i]);
  }
  return result;
}

NamedArrays read_arrays(const Arguments& arguments) {
  NpzEntries entries;
  try {
    const std::string content = read_file(arguments.dataset);
    if (!content.starts_with(kZipMagic)) {
      stop(
          "expected an .npz file with inputs and a target, or a folder with a subfolder for each "
          "class");
    }
    entries = decode_npz(content, arguments.options.limits.unpacked_bytes);
  } catch (const Error& error) {
    stop("{}", naming(arguments.dataset, error.what()));
  }
  NamedArrays arrays;
  for (auto& [name, npy] : entries) {
    try {
      const std::string content = std::move(npy);  // It goes before the next array comes.
      arrays.emplace_back(name, decode_npy(content, DType::f32));
    } catch (const Error& error) {
      stop("{}, array '{}': {}", arguments.dataset, name, error.what());
    }
  }
  return arrays;
}

std::string arrays_text(const NamedArrays& arrays) {
  std::vector<std::string> texts;
  for (const auto& [name, array] : arrays)
    texts.push_back(fmt::format("'{}' {}", name, type_text(array)));
  return texts.empty() ? "none" : joined(texts);
}

}  // namespace rabbet::cli
