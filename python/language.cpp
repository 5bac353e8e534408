#include "language.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <rabbet/language.hpp>

#include "callback.h"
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

// The function is held weakly, so that the garbage collector sees any cycle through it.
auto to_allowed(nb::handle function) {
  const std::shared_ptr<nb::weakref> weak(new nb::weakref(function), [](nb::weakref* reference) {
    const nb::gil_scoped_acquire locked;
    delete reference;
  });
  return [weak](std::optional<int32_t> last_token) {
    return in_python([&] {
      const auto mask = nb::cast<nb::bytes>((*weak)()(last_token));
      const auto* const first = static_cast<const uint8_t*>(mask.data());
      return std::vector<uint8_t>(first, first + mask.size());
    });
  };
}

void bind_generate_options(nb::module_& module) {
  using Self = GenerateOptions;
  nb::class_<Self>(module, "GenerateOptions")
      .def(nb::init())
      .def_rw("max_tokens", &Self::max_tokens, nb::arg().none())
      .def_rw("repetition_penalty", &Self::repetition_penalty)
      .def_rw("presence_penalty", &Self::presence_penalty)
      .def_rw("frequency_penalty", &Self::frequency_penalty)
      .def_rw("temperature", &Self::temperature)
      .def_rw("top_k", &Self::top_k)
      .def_rw("top_p", &Self::top_p)
      .def_rw("min_p", &Self::min_p)
      .def_rw("seed", &Self::seed, nb::arg().none())
      .def_rw("logprobs", &Self::logprobs, nb::arg().none())
      .def_rw("stop_tokens", &Self::stop_tokens)
      .def_rw("special", &Self::special)
      .def("add_stop",
           [](Self& self, const nb::bytes& text) { self.stop.emplace_back(view_of(text)); })
      .def("add_bias", [](Self& self, int32_t id, double bias) { self.logit_bias[id] = bias; })
      .def("allow", [](Self& self, nb::handle function) { self.allowed = to_allowed(function); });
}

void bind_language_model(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__",
           [](LanguageModel* self, const nb::bytes& path, const PyOptions& given, int64_t context,
              bool half_cache, const nb::bytes& adapter, const std::string& weights) {
             import_numpy();
             const LanguageOptions options{given.options, context,
                                           half_cache ? DType::f16 : DType::f32,
                                           std::string(view_of(adapter)), weights};
             const std::string name(view_of(path));
             new (self) LanguageModel(result_of([&] { return LanguageModel(name, options); }));
           })
      .def_prop_ro("vocabulary", &LanguageModel::vocabulary, "The number of logits for a token.")
      .def_prop_ro("context", &LanguageModel::context, "The most tokens that a sequence can hold.")
      .def_prop_ro("cache_bytes", &LanguageModel::cache_bytes, "Of one sequence that is full.")
      .def_prop_ro("stop_tokens", &LanguageModel::stop_tokens,
                   "The ids that the files name as ending a text or a turn.")
      .def("_metadata", [](const LanguageModel& self) { return to_dict(self.metadata()); })
      .def("_encode",
           [](const LanguageModel& self, const nb::bytes& bytes, bool special) {
             const std::string_view text = view_of(bytes);
             return result_of([&] { return self.encode(text, special); });
           })
      .def("_encode_prompt",
           [](const LanguageModel& self, const nb::bytes& bytes) {
             const std::string_view text = view_of(bytes);
             return result_of([&] { return self.encode_prompt(text); });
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

void bind_batch(nb::module_& module) {
  nb::class_<Batch>(module, "Batch")
      .def("__init__",
           [](Batch* self, const LanguageModel& model, int64_t size) {
             new (self) Batch(result_of([&] { return model.batch(size); }));
           })
      .def_prop_ro("size", &Batch::size, "The number of places.")
      .def_prop_ro("free", &Batch::free, "The places that no generation has. Safe from any thread.")
      .def("_advance",
           [](Batch& self, double seconds) { Interrupt::during([&] { self.advance(seconds); }); });
}

nb::list logprobs(const Generation& self, int64_t start) {
  nb::list tokens;
  for (const auto& [id, logprob, alternatives] : self.logprobs(start)) {
    tokens.append(nb::make_tuple(id, logprob, alternatives));
  }
  return tokens;
}

void bind_generation(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("__init__",
           [](Generation* self, Batch& batch, const nb::bytes& prompt,
              const GenerateOptions& options) {
             const std::string_view text = view_of(prompt);
             new (self) Generation(result_of([&] { return batch.generate(text, options); }));
           })
      .def("__init__",
           [](Generation* self, Batch& batch, const Ids& prompt, const GenerateOptions& options) {
             new (self) Generation(result_of([&] { return batch.generate(prompt, options); }));
           })
      .def("_take", &Generation::take)
      .def("_logprobs", logprobs)
      .def_prop_ro("cached_size", &Generation::cached_size,
                   "The number of the prompt's tokens that were not computed again.")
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
  bind_batch(module);
  bind_generation(module);
}

}  // namespace rabbet::python
