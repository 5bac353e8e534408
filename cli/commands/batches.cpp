#include "commands/batches.h"

#include <algorithm>

namespace rabbet::cli {
namespace {

// Puts an output's rows into `all`, from `first` on. False if they do not fit those before.
bool place_rows(const Tensor& part, Tensor& all, int64_t first, int64_t count, int64_t total) {
  const bool holds_maps = part.kind() == Tensor::Kind::maps;
  const Tensor& values = holds_maps ? part.items()[1] : part;
  if (values.shape().empty() || values.shape()[0] != count) return false;
  Shape shape = values.shape();
  shape[0] = total;
  if (!all) {
    all = Tensor(values.dtype(), shape);
    if (holds_maps) all = Tensor::map(part.items()[0], all);
  }
  const Tensor& target = holds_maps ? all.items()[1] : all;
  if (target.shape() != shape) return false;
  const Tensor rows = some_rows(target, first, count);
  if (values.holds_numbers()) {
    std::copy_n(static_cast<const std::byte*>(values.data()), values.bytes(),
                static_cast<std::byte*>(rows.data()));
  } else {
    std::ranges::copy(values.as<std::string>(), rows.as<std::string>().begin());
  }
  return true;
}

std::vector<Tensor> run_whole(const Model& model, const Tensors& inputs) {
  const Tensors named = model.run(inputs);
  std::vector<Tensor> outputs;
  outputs.reserve(named.size());
  for (const TensorInfo& info : model.outputs()) outputs.push_back(named.at(info.name));
  return outputs;
}

}  // namespace

Tensor some_rows(const Tensor& array, int64_t first, int64_t count) {
  Shape shape = array.shape();
  const size_t row_bytes = array.bytes() / std::exchange(shape[0], count);
  return {array.dtype(), shape, static_cast<std::byte*>(array.data()) + first * row_bytes};
}

std::vector<Tensor> run_in_batches(const Model& model, const Inputs& inputs, int64_t batch) {
  const auto takes_one_row = [&](const TensorInfo& info) {
    return inputs.from_tables.contains(info.name) && !info.shape.empty() &&
           info.shape[0].extent == 1;
  };
  if (batch == 0 && std::ranges::any_of(model.inputs(), takes_one_row)) batch = 1;
  if (batch > 0 && !inputs.rows) stop("--batch needs a table to read");
  if (batch == 0 || batch >= *inputs.rows) return run_whole(model, inputs.tensors);

  const int64_t total = *inputs.rows;
  std::vector<Tensor> all(model.outputs().size());
  Tensors fed = inputs.tensors;
  for (int64_t first = 0; first < total; first += batch) {
    const int64_t count = std::min(batch, total - first);
    for (const std::string& name : inputs.from_tables)
      fed[name] = some_rows(inputs.tensors.at(name), first, count);
    const std::vector<Tensor> parts = run_whole(model, fed);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (place_rows(parts[i], all[i], first, count, total)) continue;
      stop("output '{}' is {} for {} row(s), so its batches cannot be joined row by row",
           model.outputs()[i].name, type_text(parts[i]), count);
    }
  }
  return all;
}

}  // namespace rabbet::cli
