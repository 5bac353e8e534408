#include "train.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <rabbet/train.hpp>

#include "objects.h"
#include "options.h"
#include "ports.h"

namespace rabbet::python {
namespace {

struct PyTrainer {
  PyTrainer(Trainer opened, nb::tuple operators)
      : operators(std::move(operators)),
        trainer(std::move(opened)),
        ports(trainer.inputs(), trainer.optional_inputs(), trainer.outputs(), trainer.signature()) {
  }

  // Calls `work(inputs, target)` on the arrays, without the GIL.
  void with_batch(nb::handle inputs, nb::handle target,
                  const std::function<void(const Tensors&, const Tensor&)>& work) const {
    std::vector<Borrowed> held;
    const Tensors given = ports.sample(inputs, held);
    const Tensor wanted = from_object(target, {"target"}, held);
    Interrupt::during([&] { work(given, wanted); });
  }

  nb::tuple operators;
  Trainer trainer;
  Ports ports;
};

std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

nb::dict in_order(const std::vector<TensorInfo>& infos, const Tensors& tensors) {
  nb::dict arrays;
  for (const TensorInfo& info : infos) {
    const auto found = tensors.find(info.name);
    arrays[to_text(info.name)] = to_object(found == tensors.end() ? Tensor() : found->second);
  }
  return arrays;
}

void open_trainer(PyTrainer* self, const nb::bytes& path, const PyOptions& given,
                  std::vector<std::string> train, std::string loss, std::string optimizer,
                  double learning_rate, double momentum, double weight_decay,
                  std::optional<int64_t> lora, std::optional<double> lora_alpha,
                  std::optional<double> clip, int64_t accumulate, std::optional<int64_t> classes) {
  import_numpy();
  TrainOptions options{given.options};
  options.train = std::move(train);
  options.loss = std::move(loss);
  options.optimizer = std::move(optimizer);
  options.learning_rate = learning_rate;
  options.momentum = momentum;
  options.weight_decay = weight_decay;
  options.lora = lora;
  options.lora_alpha = lora_alpha;
  options.clip = clip;
  options.accumulate = accumulate;
  options.classes = classes;
  const std::string file = path_of(path);
  std::optional<Trainer> trainer;
  Interrupt::during([&] { trainer.emplace(file, options); });
  new (self) PyTrainer(std::move(trainer).value(), given.operators);
}

// Ctrl-C only sets the flag, so that the trainer chooses where a step may end.
template <auto call>
auto take_batch(PyTrainer& self, nb::handle inputs, nb::handle target) {
  decltype((self.trainer.*call)({}, {}, nullptr)) result{};
  Flag cancel = false;
  const auto poll = [&] {
    cancel = cancel || Interrupt::poll();
    return false;
  };
  self.with_batch(inputs, target, [&](const Tensors& given, const Tensor& wanted) {
    interruptible(poll, [&] { result = (self.trainer.*call)(given, wanted, &cancel); });
  });
  return result;
}

template <auto report, class... More>
nb::str report_on_batch(PyTrainer& self, nb::handle inputs, nb::handle target, More... more) {
  std::string text;
  self.with_batch(inputs, target, [&](const Tensors& given, const Tensor& wanted) {
    text = (self.trainer.*report)(given, wanted, more...);
  });
  return to_text(text);
}

template <auto call>
void use_file(PyTrainer& self, const nb::bytes& path) {
  const std::string file = path_of(path);
  Interrupt::during([&] { (self.trainer.*call)(file); });
}

template <auto list>
nb::list list_tensors(const PyTrainer& self) {
  return describe_tensors((self.trainer.*list)());
}

}  // namespace

void bind_trainer(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PyTrainer>(module, "Trainer", nb::type_slots(kHoldsOperators<PyTrainer>))
      .def("__init__", open_trainer, "path"_a, "options"_a, "train"_a, "loss"_a, "optimizer"_a,
           "learning_rate"_a, "momentum"_a, "weight_decay"_a, "lora"_a.none(),
           "lora_alpha"_a.none(), "clip"_a.none(), "accumulate"_a, "classes"_a.none())
      .def("_step", take_batch<&Trainer::step>, "inputs"_a.none(), "target"_a)
      .def(
          "_gradients",
          [](PyTrainer& self, nb::handle inputs, nb::handle target) {
            return in_order(self.trainer.weights(),
                            take_batch<&Trainer::gradients>(self, inputs, target));
          },
          "inputs"_a.none(), "target"_a)
      .def(
          "_evaluate",
          [](PyTrainer& self, nb::handle inputs, nb::handle target) {
            const auto [loss, labels, correct] =
                take_batch<&Trainer::evaluate>(self, inputs, target);
            return nb::make_tuple(loss, labels, correct);
          },
          "inputs"_a.none(), "target"_a)
      .def(
          "_run",
          [](PyTrainer& self, nb::handle inputs) {
            Tensors outputs;
            self.with_batch(inputs, nb::none(), [&](const Tensors& given, const Tensor&) {
              outputs = self.trainer.run(given);
            });
            return in_order(self.trainer.outputs(), outputs);
          },
          "inputs"_a.none())
      .def("_plan", report_on_batch<&Trainer::plan>)
      .def("_picture", report_on_batch<&Trainer::picture>)
      .def("_profile", report_on_batch<&Trainer::profile, int>)
      .def("_save", use_file<&Trainer::save>)
      .def("_checkpoint", use_file<&Trainer::checkpoint>)
      .def("_restore", use_file<&Trainer::restore>)
      .def("_steps", [](const PyTrainer& self) { return self.trainer.steps(); })
      .def("_learning_rate", [](const PyTrainer& self) { return self.trainer.learning_rate(); })
      .def("_set_learning_rate",
           [](PyTrainer& self, double rate) { self.trainer.set_learning_rate(rate); })
      .def("_has_input",
           [](const PyTrainer& self, nb::handle name) { return self.ports.has_input(name); })
      .def("_inputs", list_tensors<&Trainer::inputs>)
      .def("_optional_inputs", list_tensors<&Trainer::optional_inputs>)
      .def("_outputs", list_tensors<&Trainer::outputs>)
      .def("_weights", list_tensors<&Trainer::weights>);
}

}  // namespace rabbet::python
