// The compiled half of the Python module. rabbet/model.py gives it its public form.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <mutex>

#include "device.h"
#include "interrupt.h"
#include "operators.h"
#include "ports.h"

namespace rabbet::python {
namespace {

using namespace nb::literals;

// Changes in the child of a fork.
std::atomic<int> generation = 1;

struct PyModel {
  explicit PyModel(Model loaded) : model(std::move(loaded)), ports(model) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Flag* stop) const {
    model.run(inputs, outputs, stop);
  }

  Model model;
  Ports ports;
};

struct PyContext {
  explicit PyContext(const PyModel& source) : context(source.model), ports(source.ports) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Flag* stop) {
    const auto turn = take_turn();
    context.run(inputs, outputs, stop);
  }
  void reset() {
    const auto turn = take_turn();
    context.reset();
  }

  // A context has one arena: threads that share it take turns.
  std::unique_ptr<PyContext, void (*)(PyContext*)> take_turn() {
    if (const int since = held_since; since != 0 && since != generation) {
      throw Error(Error::Kind::argument,
                  "the context was running when the process forked: make a new one");
    }
    mutex.lock();
    held_since = generation.load();
    return {this, [](PyContext* self) {
              self->held_since = 0;
              self->mutex.unlock();
            }};
  }

  Context context;
  Ports ports;
  std::mutex mutex;
  std::atomic<int> held_since = 0;  // The generation in which `mutex` was locked.
};

// For a model or a context.
template <class Self>
nb::dict run_until(Self& self, nb::handle inputs, nb::handle out, Flag* stop) {
  const Interrupt interrupt(stop);
  return self.ports.call(inputs, out,
                         [&](auto in, auto results) { self.run(in, results, interrupt.flag()); });
}

Model open(const std::string& path, const nb::bytes& content, const Options& options) {
  const std::span bytes(static_cast<const std::byte*>(content.data()), content.size());
  const Unlocked unlocked;
  return path.empty() ? Model(bytes, options) : Model(path, options);
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list described;
  for (const TensorInfo& info : infos) {
    nb::list shape;
    for (const auto& [extent, name] : info.shape) {
      shape.append(extent >= 0    ? nb::int_(extent)
                   : name.empty() ? nb::object(nb::none())
                                  : to_text(name));
    }
    const auto& [scales, zero_points, axis] = info.quantization;
    described.append(nb::make_tuple(to_text(info.name), to_numpy(info.dtype),
                                    info.has_rank ? nb::object(shape) : nb::none(),
                                    nb::make_tuple(scales, zero_points, axis), info.stored_shape));
  }
  return described;
}

nb::list describe(const std::vector<Model::Signature>& signatures) {
  const auto positions = [](const auto& ports) {
    nb::dict by_name;
    for (const auto& [name, position] : ports) by_name[to_text(name)] = position;
    return by_name;
  };
  nb::list described;
  for (const auto& [key, inputs, outputs] : signatures) {
    described.append(nb::make_tuple(to_text(key), positions(inputs), positions(outputs)));
  }
  return described;
}

std::string plan(const PyModel& self, const nb::dict& arrays, const Shapes& shapes) {
  std::vector<Borrowed> borrowed;
  Tensors inputs;
  for (auto [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    inputs[name] = borrowed.emplace_back(Borrowed::input(value, {name})).tensor();
  }
  const Unlocked unlocked;
  return self.model.plan(inputs, shapes);
}

void bind_error(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "rabbet.Error", "Every failure that the runtime reports. `kind` gives its category.",
      PyExc_RuntimeError, nullptr));
  type.attr("kind") = "argument";
  module.attr("Error") = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        static constexpr const char* kKinds[] = {"model",  "unsupported", "argument", "file",
                                                 "device", "limit",       "cancelled"};
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          if (error.kind() == Error::Kind::cancelled && PyErr_CheckSignals() < 0) return;
          const nb::object raised = nb::handle(static_cast<PyObject*>(type))(to_text(error.what()));
          raised.attr("kind") = kKinds[static_cast<int>(error.kind())];
          PyErr_SetObject(static_cast<PyObject*>(type), raised.ptr());
        }
      },
      type.ptr());
}

void bind_options(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(
          "__init__",
          [](Options* self, const std::string& backend, int threads, bool half,
             int64_t memory_limit, bool copy_file, std::optional<uint64_t> seed,
             const std::vector<std::string>& extra_outputs, const std::string& signature,
             const nb::dict& operators, std::optional<double> timeout,
             const std::map<std::string, std::string>& pins, const nb::dict& limits) {
            Options options{backend,       threads,   half ? Precision::f16 : Precision::f32,
                            memory_limit,  copy_file, seed,
                            extra_outputs, signature};
            options.timeout = timeout;
            for (auto [name, value] : limits)
              options.limits.set(nb::cast<std::string>(name), nb::cast<int64_t>(value));
            for (auto [name, definition] : operators) {
              options.operators[nb::cast<std::string>(name)] = to_operator(definition);
            }
            options.pins = pins;
            new (self) Options(std::move(options));
          },
          "backend"_a, "threads"_a, "half"_a, "memory_limit"_a, "copy_file"_a, "seed"_a.none(),
          "extra_outputs"_a, "signature"_a, "operators"_a, "timeout"_a.none(), "pins"_a,
          "limits"_a);
  module.attr("NO_LIMIT") = Options::kNoLimit;
  module.attr("LEAST_MEMORY") = Options::kLeastMemory;
}

void bind_model(nb::module_& module) {
  nb::class_<Flag>(module, "Flag")
      .def(nb::init<bool>())
      .def_prop_rw(
          "value", [](const Flag& self) { return self.load(); },
          [](Flag& self, bool value) { self = value; });
  nb::class_<PyModel>(module, "Model")
      .def("__init__",
           [](PyModel* self, const nb::bytes& path, const nb::bytes& content,
              const Options& options) {
             import_numpy();

             new (self) PyModel(open({path.c_str(), path.size()}, content, options));
           })
      .def("__init__",
           [](PyModel* self, const PyModel& other, const std::string& key) {
             new (self) PyModel(other.model.signature(key));
           })

      .def(
          "reset", [](const PyModel& self) { self.model.reset(); }, nb::call_guard<Unlocked>(),
          "Clears the state that `run` keeps.")

      .def("_run_until", run_until<PyModel>, "inputs"_a, "out"_a.none(), "stop"_a.none())
      .def("_plan", plan)
      .def("_inputs", [](const PyModel& self) { return describe(self.model.inputs()); })
      .def("_optional_inputs",
           [](const PyModel& self) { return describe(self.model.optional_inputs()); })
      .def("_outputs", [](const PyModel& self) { return describe(self.model.outputs()); })
      .def("_signatures", [](const PyModel& self) { return describe(self.model.signatures()); })
      .def("_metadata", [](const PyModel& self) {
        nb::dict metadata;
        for (const auto& [key, value] : self.model.metadata())
          metadata[to_text(key)] = to_text(value);
        return metadata;
      });
}

void bind_context(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++generation; });
  nb::class_<PyContext>(module, "Context")
      .def(nb::init<const PyModel&>())
      .def("_run_until", run_until<PyContext>, "inputs"_a, "out"_a.none(), "stop"_a.none())
      .def("reset", &PyContext::reset, nb::call_guard<Unlocked>(),
           "Returns the state to what the file gives.")
      .def(
          "cancel", [](PyContext& self) { self.context.cancel(); },
          "Makes the run in progress, if any, fail soon. Call it from another thread.");
}

}  // namespace
}  // namespace rabbet::python

NB_MODULE(_core, module) {
  using namespace rabbet::python;
  // Models in globals or daemon threads outlive the interpreter, and that is no fault.
  nb::set_leak_warnings(false);
  prepare_interrupts();
  bind_error(module);
  bind_options(module);
  bind_model(module);
  bind_context(module);
  bind_device(module);
  module.def("devices", rabbet::devices, nb::call_guard<Unlocked>());
  module.attr("__version__") = rabbet::version();
}
