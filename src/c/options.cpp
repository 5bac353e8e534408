// Options, and the operators that they may hold.
#include "c/handles.h"
#include "c/option_text.h"

using namespace rabbet;
using namespace rabbet::c;

struct rabbet_call {  // NOLINT(readability-identifier-naming)
  std::span<const Tensor> inputs, outputs;
  const Tensors& attributes;
  std::vector<TensorType> types;
};

namespace {

void set(LanguageOptions& options, std::string_view key, std::string_view value) {
  if (key == "backend") {
    options.backend = value;
  } else if (key == "threads") {
    options.threads = number<int>(key, value);
  } else if (key == "precision") {
    options.precision = precision_named(value);
  } else if (key == "memory_limit") {
    options.memory_limit = value == "min" ? Options::kLeastMemory : number<int64_t>(key, value);
  } else if (key == "copy_file") {
    options.copy_file = either(key, value, "0", "1") == "1";
  } else if (key == "seed") {
    options.seed = number<uint64_t>(key, value);
  } else if (key == "signature") {
    options.signature = value;
  } else if (key == "timeout") {
    options.timeout = number<double>(key, value);
  } else if (key == "context") {
    options.context = number<int64_t>(key, value);
  } else if (key == "cache") {
    options.cache = either(key, value, "f16", "f32") == "f16" ? DType::f16 : DType::f32;
  } else if (key == "weights") {
    options.weights = either(key, value, "int4", "int8");
  } else if (key == "adapter") {
    options.adapter = value;
  } else if (key == "extra_output") {
    options.extra_outputs.emplace_back(value);
  } else if (key == "pin") {
    const size_t equals = value.rfind('=');
    if (equals == value.npos) {
      fail(Error::Kind::argument, "pin: expected NODE=BACKEND, found '{}'", value);
    }
    options.pins[std::string(value.substr(0, equals))] = value.substr(equals + 1);
  } else if (constexpr std::string_view kLimit = "limits."; key.starts_with(kLimit)) {
    options.limits.set(key.substr(kLimit.size()), number<int64_t>(key, value));
  } else {
    fail(Error::Kind::argument, "unknown option '{}'", key);
  }
}

void invoke(rabbet_operator_function function, rabbet_call& call, void* user) {
  if (const char* problem = function(&call, user)) fail(Error::Kind::argument, "{}", problem);
}

const rabbet_tensor* at(std::span<const Tensor> tensors, size_t index) {
  return index < tensors.size() && tensors[index] ? wrap(&tensors[index]) : nullptr;
}

}  // namespace

rabbet_status rabbet_options_create(rabbet_options** options) {
  return status_of([&] {
    given(options, "options");
    *options = new rabbet_options();
  });
}

void rabbet_options_destroy(rabbet_options* options) { delete options; }

rabbet_status rabbet_options_set(rabbet_options* options, const char* key, const char* value) {
  return status_of(
      [&] { set(*given(options, "options"), given(key, "key"), given(value, "value")); });
}

rabbet_status rabbet_options_add_operator(rabbet_options* options, const char* name,
                                          rabbet_operator_function shapes,
                                          rabbet_operator_function kernel, void* user) {
  return status_of([&] {
    given(shapes, "shapes");
    given(kernel, "kernel");
    Operator& op = given(options, "options")->operators[given(name, "name")];
    op.shapes = [=](std::span<const Tensor> inputs, const Tensors& attributes) {
      rabbet_call call{inputs, {}, attributes};
      invoke(shapes, call, user);
      return call.types;
    };
    op.kernel = [=](std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                    const Tensors& attributes) {
      rabbet_call call{inputs, outputs, attributes};
      invoke(kernel, call, user);
    };
  });
}

size_t rabbet_call_input_count(const rabbet_call* call) { return call->inputs.size(); }

const rabbet_tensor* rabbet_call_input(const rabbet_call* call, size_t index) {
  return at(call->inputs, index);
}

const rabbet_tensor* rabbet_call_output(const rabbet_call* call, size_t index) {
  return at(call->outputs, index);
}

const rabbet_tensor* rabbet_call_attribute(const rabbet_call* call, const char* name) {
  for (const auto& [key, tensor] : call->attributes) {
    if (key == name) return wrap(&tensor);
  }
  return nullptr;
}

rabbet_status rabbet_call_add_output(rabbet_call* call, rabbet_dtype dtype, const int64_t* shape,
                                     size_t rank) {
  return status_of([&] { given(call, "call")->types.push_back(checked_type(dtype, shape, rank)); });
}
