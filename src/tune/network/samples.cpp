#include "tune/network/samples.h"

#include <cmath>

#include "base/error.h"
#include "base/watch.h"
#include "ir/evaluate.h"
#include "tune/subject.h"

namespace rabbet::tune {
namespace {

// Of more samples, so many are drawn evenly. More would only take longer.
constexpr int64_t kMostKept = 1024, kMostHeldOut = 64;
constexpr size_t kStrides = 16;
// A `max_error` needs a surer measure.
constexpr int64_t kOneHeldOutIn = 8, kOneHeldOutForBoundIn = 4;

bool has_nan(const Tensor& tensor) {
  if (std::ranges::any_of(tensor.items(), has_nan)) return true;
  if (!tensor.holds_numbers() || !is_float(tensor.dtype())) return false;
  if (tensor.dtype() == DType::f32)
    return std::ranges::any_of(tensor.as<float>(), [](float x) { return std::isnan(x); });
  return std::ranges::any_of(to_reals(tensor), [](double x) { return std::isnan(x); });
}

std::vector<Tensor> checked_inputs(const SignatureFunction& signature,
                                   const QuantizeOptions::Sample& sample) {
  const auto* named = std::get_if<Tensors>(&sample);
  if (named == nullptr)
    fail(Error::Kind::argument, "expected the model's inputs; only a language model takes texts");
  std::vector<Tensor> inputs = signature.order_inputs(*named);
  std::vector<const Tensor*> addresses;
  addresses.reserve(inputs.size());
  for (const Tensor& input : inputs) addresses.push_back(&input);
  signature.check(addresses);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = signature.inputs()[i].name;
    if (inputs[i].device()) fail(Error::Kind::argument, "input '{}' is not in host memory", name);
    if (has_nan(inputs[i])) fail(Error::Kind::argument, "input '{}' holds a NaN", name);
    if (inputs[i] && i >= signature.source().inputs.size()) {
      fail(Error::Kind::argument, "input '{}' has a value in the file, which counts as a constant",
           name);
    }
  }
  const auto is_empty = [](const Tensor& input) {
    return input.size() == 0 && input.items().empty();
  };
  if (!inputs.empty() && std::ranges::all_of(inputs, is_empty))
    fail(Error::Kind::argument, "its inputs have no elements");
  inputs.resize(signature.source().inputs.size());
  return inputs;
}

// Free axes get `extent`, but a batch is one, and a picture has three colours.
Shapes guessed_shapes(std::span<const TensorInfo> inputs, int64_t extent) {
  Shapes shapes;
  for (const TensorInfo& info : inputs) {
    if (!info.has_rank || info.kind != Tensor::Kind::array) continue;
    Shape& shape = shapes[info.name];
    const bool ends_free = info.shape.size() == 4 && info.shape[3].extent < 0;
    for (const Dimension& axis : info.shape) {
      const int64_t guess = shape.empty() ? 1 : (ends_free && shape.size() == 1 ? 3 : extent);
      shape.push_back(axis.extent >= 0 ? axis.extent : guess);
    }
  }
  return shapes;
}

}  // namespace

void with_sample(int64_t number, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::argument && error.kind() != Error::Kind::model) throw;
    fail(error.kind(), "sample {} of the data: {}", number, error.what());
  }
}

Samples::Samples(Workshop& workshop, std::shared_ptr<const Source> source,
                 const std::string& folder)
    : spool_(folder) {
  const SignatureFunction signature(std::move(source), {});
  if (!workshop.options().data) {
    make_up(workshop, signature);
    return;
  }
  read(workshop, signature);
  hold_out(workshop.options().max_error ? kOneHeldOutForBoundIn : kOneHeldOutIn);
}

std::vector<Samples::Entry> Samples::tests(int64_t most) const {
  std::vector<Entry> all = held_out;
  // In strides, since data is often sorted by class.
  const size_t stride = calibration.size() / kStrides + 1;
  for (size_t first = 0; first < stride && (most != kHeldOut || held_out.empty()); ++first) {
    for (size_t i = first; i < calibration.size(); i += stride) all.push_back(calibration[i]);
  }
  all.resize(std::min(std::ssize(all), most));
  return all;
}

void Samples::read(Workshop& workshop, const SignatureFunction& signature) {
  std::map<int64_t, int64_t> places;  // By number.
  Dims numbers;
  while (const std::optional<QuantizeOptions::Sample> sample = workshop.options().data()) {
    std::vector<Tensor> inputs;
    with_sample(++given, [&] { inputs = checked_inputs(signature, *sample); });
    workshop.show("reading data", given, 0);
    if (given <= kMostKept) {
      numbers.push_back(given);
    } else {
      const uint64_t replaced = mix(0, given) % given;
      if (replaced >= numbers.size()) continue;
      places.erase(std::exchange(numbers[replaced], given));
    }
    places[given] = spool_.add(inputs);
  }
  if (given == 0) fail(Error::Kind::argument, "the data is empty: expected at least one sample");
  for (const auto& [number, place] : places) calibration.push_back({number, place});
}

void Samples::hold_out(int64_t one_in) {
  const std::vector<Entry> all = std::exchange(calibration, {});
  const int64_t size = std::ssize(all);
  const int64_t wanted = std::min({ceil_div(size, one_in), kMostHeldOut, size / 2});
  for (int64_t i = 0; i < size; ++i)
    ((i + 1) * wanted / size > i * wanted / size ? held_out : calibration).push_back(all[i]);
}

void Samples::make_up(Workshop& workshop, const SignatureFunction& signature) {
  constexpr double kSeconds = 60;  // A loop may never end on such inputs.
  Compiler compiler(workshop.run_options(), &signature.source());
  PlanCache plans;
  Runner runner(compiler, plans, 0, kSeconds);
  for (const int64_t extent : {64, 224, 512, 8, 1}) {
    try {
      std::vector<Tensor> inputs =
          signature.fill_inputs({}, guessed_shapes(signature.source().inputs, extent));
      std::vector<Tensor> outputs(signature.outputs().size());
      State state(signature.source(), compiler.state_home());
      runner.run(signature, inputs, outputs, state);
      inputs.resize(signature.source().inputs.size());
      calibration.push_back({1, spool_.add(inputs)});
      return;
    } catch (const Error& error) {
      check_watch();
      if (error.kind() == Error::Kind::file) throw;
      if (error.kind() == Error::Kind::cancelled) return;
    }
  }
}

}  // namespace rabbet::tune
