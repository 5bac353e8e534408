// Models, and what they say of themselves.
#include "c/handles.h"

using namespace rabbet;
using namespace rabbet::c;

namespace {

const TensorInfo& unwrap(const rabbet_info* info) {
  return *reinterpret_cast<const TensorInfo*>(info);
}

template <class From>
void load(const From& from, const rabbet_options* options, rabbet_model** model) {
  given(model, "model");
  *model = new rabbet_model(from, options ? *options : rabbet_options());
}

}  // namespace

const rabbet_info* c::info_at(std::span<const TensorInfo> infos, std::span<const TensorInfo> more,
                              size_t index) {
  if (index >= infos.size() + more.size()) return nullptr;
  const TensorInfo& info = index < infos.size() ? infos[index] : more[index - infos.size()];
  return reinterpret_cast<const rabbet_info*>(&info);
}

Tensors c::by_name(std::span<const TensorInfo> required, std::span<const TensorInfo> optional,
                   rabbet_tensor* const* inputs, size_t count) {
  Tensors named;
  for (size_t i = 0; i < count; ++i) {
    const rabbet_info* info = info_at(required, optional, i);
    if (!info) fail(Error::Kind::argument, "expected {} inputs, found {}", i, count);
    if (given(inputs, "inputs")[i]) named[::unwrap(info).name] = c::unwrap(inputs[i]);
  }
  return named;
}

Tensors c::by_name(const rabbet_model* model, rabbet_tensor* const* inputs, size_t count) {
  return by_name(given(model, "model")->inputs(), model->optional_inputs(), inputs, count);
}

Shapes c::by_name(const rabbet_named_shape* shapes, size_t count) {
  Shapes named;
  for (size_t i = 0; i < count; ++i) {
    const auto& [name, extents, rank] = given(shapes, "shapes")[i];
    if (rank > 0) given(extents, "extents");
    if (!named.try_emplace(given(name, "name"), extents, extents + rank).second) {
      fail(Error::Kind::argument, "the shape of '{}' is given twice", name);
    }
  }
  return named;
}

const char* c::text_at(const std::map<std::string, std::string>& texts, const char* key) {
  for (const auto& [name, value] : texts) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}

char* c::new_text(std::string_view text) {
  char* const copy = new char[text.size() + 1]();
  text.copy(copy, text.size());
  return copy;
}

rabbet_status rabbet_model_load(const char* path, const rabbet_options* options,
                                rabbet_model** model) {
  return status_of([&] { load(std::string(given(path, "path")), options, model); });
}

rabbet_status rabbet_model_load_bytes(const void* bytes, size_t size, const rabbet_options* options,
                                      rabbet_model** model) {
  return status_of([&] {
    load(std::span(static_cast<const std::byte*>(given(bytes, "bytes")), size), options, model);
  });
}

void rabbet_model_destroy(rabbet_model* model) { delete model; }

size_t rabbet_model_input_count(const rabbet_model* model) { return model->inputs().size(); }

size_t rabbet_model_output_count(const rabbet_model* model) { return model->outputs().size(); }

const rabbet_info* rabbet_model_input(const rabbet_model* model, size_t index) {
  return info_at(model->inputs(), model->optional_inputs(), index);
}

const rabbet_info* rabbet_model_output(const rabbet_model* model, size_t index) {
  return info_at(model->outputs(), {}, index);
}

const char* rabbet_model_metadata(const rabbet_model* model, const char* key) {
  return text_at(model->metadata(), key);
}

rabbet_status rabbet_model_fill_inputs(const rabbet_model* model, const rabbet_named_shape* shapes,
                                       size_t shape_count, rabbet_tensor** inputs,
                                       size_t input_count) {
  return status_of([&] {
    const Tensors filled =
        given(model, "model")
            ->fill_inputs(by_name(model, inputs, input_count), by_name(shapes, shape_count));
    std::vector<std::unique_ptr<Tensor>> made(input_count);
    for (size_t i = 0; i < input_count; ++i) {
      const auto found = filled.find(rabbet_info_name(rabbet_model_input(model, i)));
      if (!inputs[i] && found != filled.end()) made[i] = std::make_unique<Tensor>(found->second);
    }
    for (size_t i = 0; i < input_count; ++i) {
      if (made[i]) inputs[i] = wrap(made[i].release());
    }
  });
}

rabbet_status rabbet_model_prepare(const rabbet_model* model, const rabbet_named_shape* shapes,
                                   size_t shape_count, rabbet_tensor* const* inputs,
                                   size_t input_count) {
  return status_of([&] {
    // Only contexts run here, so an arena of the model's own would lie idle.
    Context(*given(model, "model"))
        .prepare(by_name(shapes, shape_count), by_name(model, inputs, input_count));
  });
}

rabbet_status rabbet_model_plan(const rabbet_model* model, rabbet_tensor* const* inputs,
                                size_t input_count, char** json) {
  return status_of([&] {
    given(json, "json");
    *json = new_text(given(model, "model")->plan(by_name(model, inputs, input_count)));
  });
}

rabbet_status rabbet_model_arena_size(const rabbet_model* model, rabbet_tensor* const* inputs,
                                      size_t input_count, size_t* size) {
  return status_of([&] {
    given(size, "size");
    *size = given(model, "model")->arena_size(by_name(model, inputs, input_count));
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): it takes the text over.
void rabbet_text_destroy(char* text) { delete[] text; }

const char* rabbet_info_name(const rabbet_info* info) { return unwrap(info).name.c_str(); }

rabbet_dtype rabbet_info_dtype(const rabbet_info* info) {
  return static_cast<rabbet_dtype>(unwrap(info).dtype);
}

rabbet_kind rabbet_info_kind(const rabbet_info* info) {
  return static_cast<rabbet_kind>(unwrap(info).kind);
}

rabbet_dtype rabbet_info_key_dtype(const rabbet_info* info) {
  return static_cast<rabbet_dtype>(unwrap(info).key_dtype);
}

int rabbet_info_is_optional(const rabbet_info* info) { return unwrap(info).is_optional ? 1 : 0; }

int rabbet_info_rank(const rabbet_info* info) {
  return unwrap(info).has_rank ? static_cast<int>(unwrap(info).shape.size()) : -1;
}

int64_t rabbet_info_extent(const rabbet_info* info, size_t axis) {
  const std::vector<Dimension>& shape = unwrap(info).shape;
  return axis < shape.size() && shape[axis].extent >= 0 ? shape[axis].extent : -1;
}

const char* rabbet_info_axis_name(const rabbet_info* info, size_t axis) {
  const std::vector<Dimension>& shape = unwrap(info).shape;
  return axis < shape.size() ? shape[axis].name.c_str() : "";
}

size_t rabbet_info_quantization(const rabbet_info* info, const float** scales,
                                const int64_t** zero_points, int* axis) {
  const Quantization& quantization = unwrap(info).quantization;
  if (scales) *scales = quantization.scales.data();
  if (zero_points) *zero_points = quantization.zero_points.data();
  if (axis) *axis = quantization.axis;
  return quantization.scales.size();
}
