// The quantizer, with its options and samples.
#include <rabbet/quantize.hpp>

#include "c/handles.h"
#include "c/option_text.h"

using namespace rabbet;
using namespace rabbet::c;

// NOLINTBEGIN(readability-identifier-naming): the C interface names these.
struct rabbet_quantize_options : QuantizeOptions {};
struct rabbet_sample {
  Tensors inputs;
  std::optional<std::string> text;
};
// NOLINTEND(readability-identifier-naming)

namespace {

std::optional<QuantizeOptions::Sample> next_sample(rabbet_data_function data, void* user) {
  rabbet_sample sample;
  if (const char* problem = data(&sample, user)) fail(Error::Kind::argument, "{}", problem);
  if (sample.text && !sample.inputs.empty())
    fail(Error::Kind::argument, "a sample is inputs or a text, but one was given both");
  if (sample.text) return std::move(*sample.text);
  if (sample.inputs.empty()) return std::nullopt;
  return std::move(sample.inputs);
}

}  // namespace

rabbet_status rabbet_quantize_options_create(rabbet_quantize_options** options) {
  return status_of([&] {
    given(options, "options");
    *options = new rabbet_quantize_options();
  });
}

void rabbet_quantize_options_destroy(rabbet_quantize_options* options) { delete options; }

rabbet_status rabbet_quantize_options_set(rabbet_quantize_options* options, const char* key,
                                          const char* value) {
  return status_of([&] {
    given(options, "options");
    const std::string_view name = given(key, "key"), text = given(value, "value");
    if (name == "weights") {
      options->weights = text;
    } else if (name == "activations") {
      options->activations = text;
    } else if (name == "max_error") {
      options->max_error = number<double>(name, text);
    } else if (name == "threads") {
      options->threads = number<int>(name, text);
    } else {
      fail(Error::Kind::argument, "unknown option '{}'", name);
    }
  });
}

rabbet_status rabbet_sample_set_input(rabbet_sample* sample, const char* name,
                                      const rabbet_tensor* tensor) {
  return status_of([&] {
    given(sample, "sample")->inputs[given(name, "name")] = c::unwrap(given(tensor, "tensor"));
  });
}

rabbet_status rabbet_sample_set_text(rabbet_sample* sample, const char* text, size_t size) {
  return status_of([&] { given(sample, "sample")->text.emplace(given(text, "text"), size); });
}

rabbet_status rabbet_quantize(const char* source, const char* target,
                              const rabbet_quantize_options* options, rabbet_data_function data,
                              rabbet_progress_function progress, void* user, char** json,
                              char** html) {
  return status_of([&] {
    QuantizeOptions how;
    if (options) how = static_cast<const QuantizeOptions&>(*options);
    if (data) how.data = [=] { return next_sample(data, user); };
    if (progress) {
      how.progress = [=](std::string_view stage, int64_t done, int64_t total) {
        if (progress(std::string(stage).c_str(), done, total, user) != 0)
          fail(Error::Kind::cancelled, "quantizing was cancelled");
      };
    }
    const QuantizeReport report = quantize(given(source, "source"), given(target, "target"), how);
    // The caller gets both or neither.
    std::unique_ptr<char[]> json_text(json ? new_text(report.json) : nullptr);
    if (html) *html = new_text(report.picture);
    if (json) *json = json_text.release();
  });
}
