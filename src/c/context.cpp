// Runs, on the caller's thread or on another.
#include <future>

#include "base/watch.h"
#include "c/handles.h"

using namespace rabbet;
using namespace rabbet::c;

struct rabbet_context {  // NOLINT(readability-identifier-naming)
  rabbet_context(const rabbet_model& model, Context made)
      : model(model), context(std::move(made)) {}

  // Makes ready for a run, on the caller's thread.
  void take(std::span<rabbet_tensor* const> given_inputs,
            std::span<rabbet_tensor* const> given_outputs) {
    if (started.valid()) fail(Error::Kind::argument, "a run was started: wait for it first");
    cancelled = false;
    assign(inputs, given_inputs);
    assign(outputs, given_outputs);
  }

  void run(std::span<rabbet_tensor*> given_outputs) {
    // Nothing may fail once the run has changed the state.
    std::vector<std::pair<size_t, std::unique_ptr<Tensor>>> made;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!given_outputs[i]) made.emplace_back(i, std::make_unique<Tensor>());
    }
    context.run(inputs, outputs, &cancelled);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (given_outputs[i] && unwrap(given_outputs[i]).kind() != Tensor::Kind::array)
        *reinterpret_cast<Tensor*>(given_outputs[i]) = std::move(outputs[i]);
    }
    for (auto& [i, tensor] : made) {
      if (!outputs[i]) continue;  // An empty optional.
      *tensor = std::move(outputs[i]);
      given_outputs[i] = wrap(tensor.release());
    }
  }

  static void assign(std::vector<Tensor>& tensors, std::span<rabbet_tensor* const> handles) {
    if (!handles.empty()) given(handles.data(), "the array of tensors");
    tensors.resize(handles.size());
    const Tensor absent;
    for (size_t i = 0; i < handles.size(); ++i)
      tensors[i] = handles[i] ? unwrap(handles[i]) : absent;
  }

  rabbet_model model;
  Context context;
  std::vector<Tensor> inputs, outputs;  // Kept, so that a run allocates nothing.
  std::atomic<bool> cancelled = false;
  std::future<void> started;  // Last: destroying it waits for the run.
};

rabbet_status rabbet_context_create(const rabbet_model* model, rabbet_context** context) {
  return status_of([&] {
    given(context, "context");
    given(model, "model");
    *context = new rabbet_context(*model, Context(*model));
  });
}

rabbet_status rabbet_context_create_in(const rabbet_model* model, void* arena, size_t size,
                                       rabbet_context** context) {
  return status_of([&] {
    given(context, "context");
    if (size > 0) given(arena, "arena");
    given(model, "model");
    *context = new rabbet_context(*model, Context(*model, {static_cast<std::byte*>(arena), size}));
  });
}

void rabbet_context_destroy(rabbet_context* context) {
  if (context) rabbet_context_cancel(context);
  delete context;
}

rabbet_status rabbet_context_prepare(rabbet_context* context, const rabbet_named_shape* shapes,
                                     size_t shape_count, rabbet_tensor* const* inputs,
                                     size_t input_count) {
  return status_of([&] {
    given(context, "context")->take({}, {});
    const Watch watch(&context->cancelled);
    context->context.prepare(by_name(shapes, shape_count),
                             by_name(&context->model, inputs, input_count));
  });
}

rabbet_status rabbet_context_run(rabbet_context* context, rabbet_tensor* const* inputs,
                                 size_t input_count, rabbet_tensor** outputs, size_t output_count) {
  return status_of([&] {
    given(context, "context")->take({inputs, input_count}, {outputs, output_count});
    context->run({outputs, output_count});
  });
}

rabbet_status rabbet_context_start(rabbet_context* context, rabbet_tensor* const* inputs,
                                   size_t input_count, rabbet_tensor** outputs, size_t output_count,
                                   void (*done)(rabbet_status status, void* user), void* user) {
  return status_of([&] {
    given(context, "context")->take({inputs, input_count}, {outputs, output_count});
    context->started = std::async(std::launch::async, [=] {
      try {
        guarded([&] { context->run({outputs, output_count}); });
      } catch (...) {
        if (done) done(failure(), user);
        throw;
      }
      if (done) done(RABBET_OK, user);
    });
  });
}

rabbet_status rabbet_context_wait(rabbet_context* context) {
  return status_of([&] {
    if (!given(context, "context")->started.valid()) {
      fail(Error::Kind::argument, "no run was started");
    }
    context->started.get();
  });
}

void rabbet_context_cancel(rabbet_context* context) { context->cancelled = true; }

rabbet_status rabbet_context_reset(rabbet_context* context) {
  return status_of([&] { given(context, "context")->context.reset(); });
}
