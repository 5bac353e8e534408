#include "quantize.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <rabbet/quantize.hpp>

#include "ports.h"

namespace rabbet::python {
namespace {

// Unlike an operator's, what the caller's iterator or callback raises comes back as it is.
template <class Body>
auto in_callers_code(Body body) {
  const nb::gil_scoped_acquire locked;
  try {
    return body();
  } catch (const nb::python_error&) {
    Interrupt::raise_later(std::current_exception());
    throw Error(Error::Kind::cancelled, "the quantizer was interrupted");
  }
}

// The items of an iterator as samples. Only the latest is held.
class Samples {
 public:
  Samples(std::string model, nb::object iterator)
      : model_(std::move(model)), iterator_(std::move(iterator)) {}

  std::optional<QuantizeOptions::Sample> next() {
    held_.clear();
    const nb::object item = nb::steal(PyIter_Next(iterator_.ptr()));
    if (!item && PyErr_Occurred()) throw nb::python_error();
    if (!item) return std::nullopt;
    ++count_;
    if (PyUnicode_Check(item.ptr())) {
      const nb::bytes text(item.attr("encode")("utf-8", "surrogatepass"));
      return std::string(text.c_str(), text.size());
    }
    if (!ports_) learn_inputs();
    try {
      return ports_->sample(item, held_);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  "sample " + std::to_string(count_) + " of the data: " + error.what());
    }
  }

 private:
  // Lists take their types from the model.
  void learn_inputs() {
    import_numpy();
    std::optional<Model> model;
    Interrupt::during([&] { model = Model(model_, {.threads = 1}); });
    ports_.emplace(*model);
  }

  std::string model_;
  nb::object iterator_;
  std::optional<Ports> ports_;
  std::vector<Borrowed> held_;
  int64_t count_ = 0;
};

nb::tuple quantize_model(const nb::bytes& source, const nb::bytes& target, std::string weights,
                         std::string activations, const nb::object& iterator,
                         std::optional<double> max_error, int threads, const nb::object& progress) {
  const std::string from(source.c_str(), source.size()), to(target.c_str(), target.size());
  Samples samples(from, iterator);
  QuantizeOptions options{.weights = std::move(weights),
                          .activations = std::move(activations),
                          .max_error = max_error,
                          .threads = threads};
  if (!iterator.is_none())
    options.data = [&] { return in_callers_code([&] { return samples.next(); }); };
  if (!progress.is_none()) {
    options.progress = [&](std::string_view stage, int64_t done, int64_t total) {
      in_callers_code([&] { progress(stage, done, total); });
    };
  }
  QuantizeReport report;
  Interrupt::during([&] { report = quantize(from, to, options); });
  return nb::make_tuple(to_text(report.json), to_text(report.picture));
}

}  // namespace

void bind_quantize(nb::module_& module) {
  using namespace nb::literals;
  module.def("quantize", quantize_model, "source"_a, "target"_a, "weights"_a, "activations"_a,
             "data"_a.none(), "max_error"_a.none(), "threads"_a, "progress"_a.none());
}

}  // namespace rabbet::python
