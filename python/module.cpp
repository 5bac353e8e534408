// The compiled half of the Python module. rabbet/_model.py gives it its public form.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <mutex>
#include <thread>

#include "base/scope_exit.h"
#include "device.h"
#include "held_run.h"
#include "interrupt.h"
#include "language.h"
#include "objects.h"
#include "operators.h"
#include "options.h"
#include "ports.h"
#include "quantize.h"
#include "train.h"

namespace rabbet::python {
namespace {

using namespace nb::literals;

// Changes in the child of a fork.
std::atomic<int> generation = 1;

struct PyModel {
  PyModel(Model loaded, nb::tuple operators)
      : operators(std::move(operators)), model(std::move(loaded)), ports(model) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Flag* stop) const {
    model.run(inputs, outputs, stop);
  }
  void prepare(const Shapes& shapes, const Tensors& inputs) const { model.prepare(shapes, inputs); }

  nb::tuple operators;
  Model model;
  Ports ports;
};

struct PyContext {
  explicit PyContext(const PyModel& source)
      : operators(source.operators), context(source.model), ports(source.ports) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Flag* stop) {
    take_turn(stop);
    const ScopeExit turn([&] { end_turn(); });
    context.run(inputs, outputs, stop);
  }
  void prepare(const Shapes& shapes, const Tensors& inputs) {
    take_turn(nullptr);
    const ScopeExit turn([&] { end_turn(); });
    context.prepare(shapes, inputs);
  }
  void reset() {
    Interrupt::during([&] {
      take_turn(nullptr);
      const ScopeExit turn([&] { end_turn(); });
      context.reset();
    });
  }

  // A context has one arena: threads that share it take turns.
  void take_turn(const Flag* stop) {
    if (const int since = held_since; since != 0 && since != generation) {
      throw Error(Error::Kind::argument,
                  "the context was running when the process forked: make a new one");
    }
    if (holder == std::this_thread::get_id()) {
      throw Error(Error::Kind::argument, "the context is already running on this thread");
    }
    constexpr std::chrono::milliseconds kPollEvery(100);  // As often as a run polls.
    while (!mutex.try_lock() && !mutex.try_lock_for(kPollEvery)) {
      if ((stop != nullptr && *stop) || Interrupt::poll()) {
        throw Error(Error::Kind::cancelled, "the run was cancelled");
      }
    }
    holder = std::this_thread::get_id();
    held_since = generation.load();
  }
  void end_turn() {
    held_since = 0;
    holder = std::thread::id();
    mutex.unlock();
  }

  nb::tuple operators;
  Context context;
  Ports ports;
  std::timed_mutex mutex;
  std::atomic<std::thread::id> holder;
  std::atomic<int> held_since = 0;  // The generation in which `mutex` was locked.
};

// For a model or a context.
template <class Self>
nb::dict run_until(Self& self, nb::handle inputs, nb::handle out, Flag* stop) {
  return self.ports.call(inputs, out, [&](auto in, auto results) { self.run(in, results, stop); });
}

Model open(const std::string& path, const nb::bytes& content, const Options& options) {
  const std::span bytes(static_cast<const std::byte*>(content.data()), content.size());
  std::optional<Model> model;
  Interrupt::during([&] { model = path.empty() ? Model(bytes, options) : Model(path, options); });
  return *model;
}

nb::list describe_signatures(const std::vector<Model::Signature>& signatures) {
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

nb::list files_of(const PyModel& self) {
  nb::list paths;
  for (const std::string& path : self.model.files())
    paths.append(nb::bytes(path.data(), path.size()));
  return paths;
}

// Calls `work` on the arrays, without the GIL.
void with_tensors(const Ports& ports, const nb::dict& arrays,
                  const std::function<void(const Tensors&)>& work) {
  std::vector<Borrowed> borrowed;
  Tensors inputs;
  for (auto [key, value] : arrays) {
    inputs[nb::cast<std::string>(key)] = from_object(value, ports.input(key), borrowed);
  }
  Interrupt::during([&] { work(inputs); });
}

template <auto report, class... More>
std::string report_on(const PyModel& self, const nb::dict& arrays, const Shapes& shapes,
                      More... more) {
  std::string json;
  with_tensors(self.ports, arrays, [&](const Tensors& inputs) {
    json = (self.model.*report)(inputs, shapes, more...);
  });
  return json;
}

template <class Self>
void prepare(Self& self, const nb::dict& arrays, const Shapes& shapes) {
  with_tensors(self.ports, arrays, [&](const Tensors& inputs) { self.prepare(shapes, inputs); });
}

template <class Self>
bool has_input(const Self& self, nb::handle name) {
  return self.ports.has_input(name);
}

std::string inspect_model(const nb::bytes& path, const nb::bytes& content, const PyOptions& given) {
  const std::string file(path.c_str(), path.size());
  const std::span bytes(static_cast<const std::byte*>(content.data()), content.size());
  std::string json;
  Interrupt::during(
      [&] { json = file.empty() ? inspect(bytes, given.options) : inspect(file, given.options); });
  return json;
}

const char* kind_name(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::model:
      return "model";
    case Error::Kind::unsupported:
      return "unsupported";
    case Error::Kind::argument:
      return "argument";
    case Error::Kind::file:
      return "file";
    case Error::Kind::device:
      return "device";
    case Error::Kind::limit:
      return "limit";
    case Error::Kind::cancelled:
      return "cancelled";
  }
  __builtin_unreachable();
}

void bind_error(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "rabbet.Error", "Every failure that the runtime reports. `kind` gives its category.",
      PyExc_RuntimeError, nullptr));
  type.attr("kind") = "argument";
  module.attr("Error") = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          const nb::object raised = nb::handle(static_cast<PyObject*>(type))(to_text(error.what()));
          raised.attr("kind") = kind_name(error.kind());
          PyErr_SetObject(static_cast<PyObject*>(type), raised.ptr());
        }
      },
      type.ptr());
}

void bind_options(nb::module_& module) {
  nb::class_<PyOptions>(module, "Options")
      .def(
          "__init__",
          [](PyOptions* self, const std::string& backend, int threads, const std::string& precision,
             int64_t memory_limit, bool copy_file, std::optional<uint64_t> seed,
             const std::vector<std::string>& extra_outputs, const std::string& signature,
             const nb::dict& operators, std::optional<double> timeout,
             const std::map<std::string, std::string>& pins, const nb::dict& limits) {
            Options options{.backend = backend,
                            .threads = threads,
                            .precision = precision_named(precision),
                            .memory_limit = memory_limit,
                            .copy_file = copy_file,
                            .seed = seed,
                            .extra_outputs = extra_outputs,
                            .signature = signature,
                            .timeout = timeout,
                            .pins = pins};
            for (auto [name, value] : limits)
              options.limits.set(nb::cast<std::string>(name), nb::cast<int64_t>(value));
            for (auto [name, definition] : operators) {
              options.operators[nb::cast<std::string>(name)] = to_operator(definition);
            }
            new (self) PyOptions{std::move(options), nb::tuple(operators.values())};
          },
          "backend"_a, "threads"_a, "precision"_a, "memory_limit"_a, "copy_file"_a, "seed"_a.none(),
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
  nb::class_<PyModel>(module, "Model", nb::type_slots(kHoldsOperators<PyModel>))
      .def("__init__",
           [](PyModel* self, const nb::bytes& path, const nb::bytes& content,
              const PyOptions& given) {
             import_numpy();
             new (self) PyModel(open({path.c_str(), path.size()}, content, given.options),
                                given.operators);
           })
      .def("__init__",
           [](PyModel* self, const PyModel& other, const std::string& key) {
             new (self) PyModel(other.model.signature(key), other.operators);
           })
      .def("_free_inputs", [](PyModel& self) { self.model = self.model.resizable(); })
      .def(
          "reset", [](const PyModel& self) { Interrupt::during([&] { self.model.reset(); }); },
          "Clears the state that `run` keeps.")
      .def("_reset_some",
           [](const PyModel& self, size_t first, size_t count) {
             Interrupt::during([&] { self.model.reset(first, count); });
           })
      .def("_run_until", run_until<PyModel>, "inputs"_a, "out"_a.none(), "stop"_a.none())
      .def("_prepare", prepare<PyModel>)
      .def("_has_input", has_input<PyModel>)
      .def("_plan", report_on<&Model::plan>)
      .def("_profile", report_on<&Model::profile, int>)
      .def("_check", report_on<&Model::check>)
      .def("_inputs", [](const PyModel& self) { return describe_tensors(self.model.inputs()); })
      .def("_optional_inputs",
           [](const PyModel& self) { return describe_tensors(self.model.optional_inputs()); })
      .def("_outputs", [](const PyModel& self) { return describe_tensors(self.model.outputs()); })
      .def("_signatures",
           [](const PyModel& self) { return describe_signatures(self.model.signatures()); })
      .def("_files", files_of)
      .def("_metadata", [](const PyModel& self) { return to_dict(self.model.metadata()); });
}

void bind_held_run(nb::module_& module) {
  nb::class_<HeldRun>(module, "HeldRun")
      .def(
          "__init__",
          [](HeldRun* self, const PyModel& source, std::vector<int64_t> inputs,
             const nb::list& arrays, std::vector<int64_t> outputs) {
            new (self) HeldRun(source.model, std::move(inputs), arrays, std::move(outputs));
          },
          nb::keep_alive<1, 2>())
      .def("set", &HeldRun::set)
      .def("run", &HeldRun::run)
      .def("output", &HeldRun::output);
}

void bind_context(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { ++generation; });
  nb::class_<PyContext>(module, "Context", nb::type_slots(kHoldsOperators<PyContext>))
      .def(nb::init<const PyModel&>())
      .def("_run_until", run_until<PyContext>, "inputs"_a, "out"_a.none(), "stop"_a.none())
      .def("_prepare", prepare<PyContext>)
      .def("_has_input", has_input<PyContext>)
      .def("reset", &PyContext::reset, "Returns the state to what the file gives.")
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
  bind_held_run(module);
  bind_context(module);
  bind_device(module);
  bind_quantize(module);
  bind_trainer(module);
#ifdef RABBET_HAS_LANGUAGE
  bind_language(module);
#endif
  module.def("inspect", inspect_model);
  module.def("devices", rabbet::devices, nb::call_guard<Unlocked>());
  module.attr("__version__") = rabbet::version();
}
