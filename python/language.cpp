#include "language.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <rabbet/language.hpp>

#include "interrupt.h"
#include "options.h"
#include "ports.h"

namespace rabbet::python {
namespace {

using namespace nb::literals;
using Ids = std::vector<int32_t>;

// Texts and paths come as bytes, so that the library judges whether they are valid.
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// What `work` gives, as one call into the runtime.
template <class Work>
auto result_of(const Work& work) {
  std::optional<decltype(work())> result;
  Interrupt::during([&] { result.emplace(work()); });
  return std::move(result).value();
}

nb::object feed(Sequence& self, const Ids& ids, bool all_logits) {
  Tensor logits = result_of([&] { return self.feed(ids, all_logits); });
  try {
    // A signal that came too late to end the feed would still raise from it.
    if (PyErr_CheckSignals() < 0) throw nb::python_error();
    return to_array(std::move(logits));
  } catch (...) {
    self.truncate(self.size() - std::ssize(ids));
    throw;
  }
}

void bind_generate_options(nb::module_& module) {
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(
          "__init__",
          [](GenerateOptions* self, std::optional<int64_t> max_tokens, double repetition_penalty,
             double temperature, int64_t top_k, double top_p, double min_p,
             std::optional<uint64_t> seed, const Ids& stop_tokens, const nb::list& stop,
             bool special) {
            GenerateOptions options{.max_tokens = max_tokens,
                                    .repetition_penalty = repetition_penalty,
                                    .temperature = temperature,
                                    .top_k = top_k,
                                    .top_p = top_p,
                                    .min_p = min_p,
                                    .seed = seed,
                                    .stop_tokens = stop_tokens,
                                    .special = special};
            for (const nb::handle each : stop) {
              options.stop.emplace_back(view_of(nb::cast<nb::bytes>(each)));
            }
            new (self) GenerateOptions(std::move(options));
          },
          "max_tokens"_a.none(), "repetition_penalty"_a, "temperature"_a, "top_k"_a, "top_p"_a,
          "min_p"_a, "seed"_a.none(), "stop_tokens"_a, "stop"_a, "special"_a);
}

void bind_language_model(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__",
           [](LanguageModel* self, const nb::bytes& path, const PyOptions& given, int64_t context,
              bool half_cache) {
             import_numpy();
             const LanguageOptions options{given.options, context,
                                           half_cache ? DType::f16 : DType::f32};
             const std::string name(view_of(path));
             new (self) LanguageModel(result_of([&] { return LanguageModel(name, options); }));
           })
      .def_prop_ro("vocabulary", &LanguageModel::vocabulary, "The number of logits for a token.")
      .def_prop_ro("context", &LanguageModel::context, "The most tokens that a sequence can hold.")
      .def_prop_ro("cache_bytes", &LanguageModel::cache_bytes, "Of one sequence that is full.")
      .def("_metadata", [](const LanguageModel& self) { return to_dict(self.metadata()); })
      .def("_encode",
           [](const LanguageModel& self, const nb::bytes& bytes, bool special) {
             const std::string_view text = view_of(bytes);
             return result_of([&] { return self.encode(text, special); });
           })
      .def("_encode_around",
           [](const LanguageModel& self, const nb::bytes& bytes,
              const std::vector<LanguageModel::TextRange>& plain) {
             const std::string_view text = view_of(bytes);
             return result_of([&] { return self.encode_around(text, plain); });
           })
      .def("_token_bytes",
           [](const LanguageModel& self, int32_t id) {
             const std::string bytes = self.token_bytes(id);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("_control_tokens", &LanguageModel::control_tokens)
      .def("_chat_settings",
           [](const LanguageModel& self) { return to_dict(self.chat_settings()); })
      .def("_decode", [](const LanguageModel& self,
                         const Ids& ids) { return result_of([&] { return self.decode(ids); }); })
      .def("_plan", [](const LanguageModel& self) {
        return result_of([&] {
          const auto [model, inputs] = self.decoding_step();
          return model.plan(inputs);
        });
      });
}

void bind_sequence(nb::module_& module) {
  nb::class_<Sequence>(module, "Sequence")
      .def("__init__", [](Sequence* self,
                          const LanguageModel& model) { new (self) Sequence(model.sequence()); })
      .def("_feed", feed)
      .def("_truncate", &Sequence::truncate)
      .def("__len__", &Sequence::size)
      .def("cancel", &Sequence::cancel,
           "Makes the feed in progress, if any, fail soon. Call it from another thread.");
}

void bind_generation(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("__init__",
           [](Generation* self, const LanguageModel& model, const nb::bytes& prompt,
              const GenerateOptions& options) {
             const std::string_view text = view_of(prompt);
             new (self) Generation(result_of([&] { return model.generate(text, options); }));
           })
      .def("__init__",
           [](Generation* self, const LanguageModel& model, const Ids& prompt,
              const GenerateOptions& options) {
             new (self) Generation(result_of([&] { return model.generate(prompt, options); }));
           })
      .def("_next", [](Generation& self) { return result_of([&] { return self.next(); }); })
      .def("_stop_reason", [](const Generation& self) { return name_of(self.stop_reason()); })
      .def_prop_ro("prompt_size", &Generation::prompt_size,
                   "The number of the prompt's tokens, with those that were put in front.")
      .def_prop_ro("tokens", &Generation::tokens,
                   "The ids that were generated so far. A stop token is not among them.")
      .def("cancel", &Generation::cancel, "Makes the generation fail soon. Safe from any thread.");
}

}  // namespace

void bind_language(nb::module_& module) {
  bind_generate_options(module);
  bind_language_model(module);
  bind_sequence(module);
  bind_generation(module);
}

}  // namespace rabbet::python
