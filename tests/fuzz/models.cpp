#include "models.h"

#include <rabbet/rabbet.hpp>

#include "base/allowance.h"
#include "base/dtype.h"
#include "formats/containers.h"
#include "runtime/model.h"

namespace rabbet::fuzz {
namespace {

// So low that whatever they let through is quick.
constexpr Limits kSmall{.nesting = 8,
                        .nodes = 2000,
                        .tensor_bytes = 64 << 10,
                        .folded_bytes = 256 << 10,
                        .unpacked_bytes = 1 << 20};

template <class Work>
void attempt(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::cancelled) throw;
  }
}

Shape shape_for(const TensorInfo& input, int64_t free_extent) {
  Shape shape = input.stored_shape;
  for (size_t axis = shape.size(); axis < input.shape.size(); ++axis) {
    shape.push_back(input.shape[axis].extent < 0 ? free_extent : input.shape[axis].extent);
  }
  return shape;
}

void change_element(const Tensor& x, Dice& dice) {
  constexpr const char* kStrings[] = {"", " ", "-1e39", "a b,c", "\u00df\u732b", "\xff"};
  if (!x.items().empty()) return change_element(x.items()[dice.below(x.items().size())], dice);
  if (x.holds_numbers()) {
    dice.change_element(x.data(), x.bytes(), size_of(x.dtype()), is_float(x.dtype()));
  } else if (x.size() > 0) {
    x.as<std::string>()[dice.below(x.size())] = dice.among(kStrings);
  }
}

// The second run has odd numbers in its inputs, and writes the caller's outputs.
void run_twice(const Model& model, size_t seed) {
  Shapes shapes;
  for (const TensorInfo& input : model.inputs()) shapes[input.name] = shape_for(input, 2);
  const Tensors inputs = model.fill_inputs({}, shapes);
  Tensors outputs;
  attempt([&] {
    for (const auto& [name, y] : model.run(inputs)) {
      if (y && y.holds_numbers()) outputs[name] = Tensor(y.dtype(), y.shape());
    }
    if (seed % 8 == 0) model.plan(inputs);
  });
  Dice dice(seed);
  for (const auto& [name, x] : inputs) {
    for (size_t changes = dice.below(4); changes > 0; --changes) change_element(x, dice);
  }
  model.run(inputs, outputs);
}

// Large shapes cannot be run in the time, but the arithmetic on them can be.
template <class File>
void lower_large(const File& file, Options options) {
  options.limits.tensor_bytes = Options::kNoLimit;
  const auto source = open_model(file, options);
  const Allowance allowance(options.limits);
  Builder builder;
  std::vector<Value> operands;
  for (const TensorInfo& input : source->inputs) {
    // Only a run turns strings and containers into a graph's values.
    if (input.dtype == DType::string || is_container(input)) return;
    operands.push_back(builder.input({input.dtype, shape_for(input, 1 << 15)}));
  }
  operands.resize(operands.size() + source->defaults.size());
  for (const Constant& state : source->state) operands.push_back(builder.input(state.type()));
  source->lower(builder, operands, {});
}

// `file` is the model's bytes or its path.
template <class File>
void try_backends(const File& file, size_t seed) {
  Options options{.threads = 1, .seed = 0, .timeout = 0.5, .limits = kSmall};
  if (seed % 8 == 1) options.memory_limit = Options::kLeastMemory;
  if (seed % 8 == 2) attempt([&] { inspect(file, options); });
  try {
    for (const char* backend : {"cpu", "reference"}) {
      options.backend = backend;
      const Model model(file, options);
      run_twice(model, seed);
      if (model.signatures().size() > 1)
        run_twice(model.signature(model.signatures()[1].key), seed);
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::cancelled) throw;
    if (error.kind() == Error::Kind::limit) attempt([&] { lower_large(file, options); });
    if (error.kind() == Error::Kind::argument && options.backend == "cpu") {
      options.backend = "reference";
      attempt([&] { run_twice(Model(file, options), seed); });
    }
  }
}

}  // namespace

int exercise(const char* data, size_t size) try {
  try_backends(std::as_bytes(std::span(data, size)), std::hash<std::string_view>()({data, size}));
  return 0;
} catch (const Error&) {
  return -1;
}

int exercise_folder(const std::string& path, size_t seed) try {
  try_backends(path, seed);
  return 0;
} catch (const Error&) {
  return -1;
}

size_t mutate(char* data, size_t size, size_t most, unsigned seed,
              void (*change)(std::string&, Dice&)) {
  Dice dice(seed);
  std::string file(data, size);
  try {
    do {
      change(file, dice);
    } while (dice.one_in(3));
  } catch (const std::exception&) {
    file.clear();  // It was damaged already.
  }
  if (file.empty() || file.size() > most || dice.one_in(10))
    return LLVMFuzzerMutate(data, size, most);
  return file.copy(data, most);
}

}  // namespace rabbet::fuzz
