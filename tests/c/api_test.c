/* Uses the C interface on the model of api/test_c.py: y = my.Scale(x), z = -y; x is [n,2]. */
#include <rabbet/rabbet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

static const char* scale_shapes(rabbet_call* call, void* user) {
  const rabbet_tensor* x = rabbet_call_input(call, 0);
  (void)user;
  CHECK(rabbet_call_input_count(call) == 1 && !rabbet_call_input(call, 1));
  OK(rabbet_call_add_output(call, RABBET_F32, rabbet_tensor_shape(x), rabbet_tensor_rank(x)));
  return NULL;
}

/* Cancels the context that `user` points at, if there is one. */
static const char* scale(rabbet_call* call, void* user) {
  const float* x = rabbet_tensor_data(rabbet_call_input(call, 0));
  const float* factor = rabbet_tensor_data(rabbet_call_attribute(call, "factor"));
  const rabbet_tensor* y = rabbet_call_output(call, 0);
  if (x[0] < 0) return "a negative number";
  if (*(rabbet_context**)user) rabbet_context_cancel(*(rabbet_context**)user);
  for (size_t i = 0; i < rabbet_tensor_bytes(y) / sizeof(float); ++i) {
    ((float*)rabbet_tensor_data(y))[i] = x[i] * *factor;
  }
  return NULL;
}

static void note_status(rabbet_status status, void* user) { *(rabbet_status*)user = status; }

static rabbet_model* load(const char* path, rabbet_context** to_cancel) {
  rabbet_options* options = NULL;
  rabbet_model* model = NULL;
  FAILS(rabbet_model_load("absent.onnx", NULL, &model), RABBET_ERROR_FILE, "absent.onnx");
  FAILS(rabbet_model_load_bytes("<html>", 6, NULL, &model), RABBET_ERROR_MODEL, "HTML");
  FAILS(rabbet_model_load(path, NULL, &model), RABBET_ERROR_UNSUPPORTED, "Scale");
  FAILS(rabbet_model_load(NULL, NULL, &model), RABBET_ERROR_ARGUMENT, "path");
  OK(rabbet_options_create(&options));
  OK(rabbet_options_set(options, "threads", "1"));
  FAILS(rabbet_options_set(options, "threads", "1x"), RABBET_ERROR_ARGUMENT, "1x");
  OK(rabbet_options_set(options, "timeout", "90.5"));
  FAILS(rabbet_options_set(options, "timeout", "-1"), RABBET_ERROR_ARGUMENT, "-1");
  FAILS(rabbet_options_set(options, "colour", "red"), RABBET_ERROR_ARGUMENT, "colour");
  OK(rabbet_options_add_operator(options, "my.Scale", scale_shapes, scale, (void*)to_cancel));
  OK(rabbet_model_load(path, options, &model));
  rabbet_options_destroy(options);
  return model;
}

/* Loads the model with one option more, and gives its plan. */
static rabbet_status plan_with(const char* path, const char* key, const char* value, char** plan) {
  rabbet_options* options = NULL;
  rabbet_model* model = NULL;
  OK(rabbet_options_create(&options));
  OK(rabbet_options_add_operator(options, "my.Scale", scale_shapes, scale, NULL));
  rabbet_status status = rabbet_options_set(options, key, value);
  if (!status) status = rabbet_model_load(path, options, &model);
  if (!status) status = rabbet_model_plan(model, NULL, 0, plan);
  rabbet_model_destroy(model);
  rabbet_options_destroy(options);
  return status;
}

static void pin_and_limit(const char* path) {
  char* plan = NULL;
  FAILS(plan_with(path, "pin", "MatMul", &plan), RABBET_ERROR_ARGUMENT, "NODE=BACKEND");
  FAILS(plan_with(path, "pin", "a=b=cpu", &plan), RABBET_ERROR_ARGUMENT, "'a=b'");
  OK(plan_with(path, "pin", "MatMul=reference", &plan));
  CHECK(strstr(plan, "\"reference\"") && strstr(plan, "pinned"));
  rabbet_text_destroy(plan);

  FAILS(plan_with(path, "limits.colour", "1", &plan), RABBET_ERROR_ARGUMENT, "colour");
  FAILS(plan_with(path, "limits.rank", "0", &plan), RABBET_ERROR_ARGUMENT, "1 or more");
  FAILS(plan_with(path, "limits.rank", "1", &plan), RABBET_ERROR_LIMIT, "rank=1");
  OK(plan_with(path, "limits.rank", "2", &plan));
  CHECK(!strstr(plan, "\"reference\""));
  rabbet_text_destroy(plan);
}

static void describe(const rabbet_model* model) {
  const rabbet_info* x = rabbet_model_input(model, 0);
  char* plan = NULL;
  CHECK(rabbet_model_input_count(model) == 1 && rabbet_model_output_count(model) == 2);
  CHECK(!rabbet_model_input(model, 1) && !rabbet_model_metadata(model, "absent"));
  CHECK(strcmp(rabbet_model_metadata(model, "purpose"), "test") == 0);
  CHECK(strcmp(rabbet_info_name(x), "x") == 0 && rabbet_info_dtype(x) == RABBET_F32);
  CHECK(rabbet_info_rank(x) == 2 && rabbet_info_extent(x, 0) == -1 &&
        rabbet_info_extent(x, 1) == 2);
  CHECK(strcmp(rabbet_info_axis_name(x, 0), "n") == 0);
  CHECK(rabbet_info_quantization(x, NULL, NULL, NULL) == 0);
  OK(rabbet_model_plan(model, NULL, 0, &plan));
  CHECK(strstr(plan, "\"arena_bytes\"") != NULL);
  rabbet_text_destroy(plan);
}

static void name_an_axis(const rabbet_model* model, rabbet_context* context) {
  const int64_t five = 5;
  const rabbet_named_shape shapes[] = {{"n", &five, 1}, {"n", &five, 1}, {"m", &five, 1}};
  rabbet_tensor* input = NULL;
  OK(rabbet_model_fill_inputs(model, shapes, 1, &input, 1));
  CHECK(rabbet_tensor_shape(input)[0] == 5 && rabbet_tensor_shape(input)[1] == 2);
  OK(rabbet_model_prepare(model, shapes, 1, NULL, 0));
  OK(rabbet_context_prepare(context, NULL, 0, &input, 1));
  FAILS(rabbet_context_prepare(context, shapes, 2, NULL, 0), RABBET_ERROR_ARGUMENT, "twice");
  FAILS(rabbet_model_prepare(model, shapes + 2, 1, NULL, 0), RABBET_ERROR_ARGUMENT, "axes are 'n'");
  FAILS(rabbet_model_prepare(model, NULL, 1, NULL, 0), RABBET_ERROR_ARGUMENT, "shapes");
  rabbet_tensor_destroy(input);
}

static void use_a_device(const rabbet_tensor* host) {
  rabbet_tensor* tensor = NULL;
  rabbet_mapping* mapping = NULL;
  void* data = NULL;
  FAILS(rabbet_tensor_import("opencl:99", host, &tensor), RABBET_ERROR_DEVICE, "99");
  OK(rabbet_tensor_upload("opencl", host, &tensor));
  CHECK(!rabbet_tensor_data(tensor));
  OK(rabbet_tensor_map(tensor, &mapping, &data));
  CHECK(memcmp(data, rabbet_tensor_data(host), rabbet_tensor_bytes(host)) == 0);
  OK(rabbet_tensor_unmap(mapping));
  rabbet_tensor_destroy(tensor);
}

static void lend_an_arena(const rabbet_model* model, rabbet_tensor* input) {
  static char arena[1024];
  static const char kUntouched[sizeof arena];
  size_t size = 0;
  rabbet_context* context = NULL;
  rabbet_tensor* outputs[] = {NULL, NULL};
  OK(rabbet_model_arena_size(model, &input, 1, &size));
  CHECK(size > 0 && size < sizeof arena);
  OK(rabbet_context_create_in(model, arena, 1, &context));
  FAILS(rabbet_context_run(context, &input, 1, outputs, 2), RABBET_ERROR_LIMIT,
        "arena is too small");
  rabbet_context_destroy(context);
  OK(rabbet_context_create_in(model, arena + 1, size, &context));
  OK(rabbet_context_run(context, &input, 1, outputs, 2));
  CHECK(((float*)rabbet_tensor_data(outputs[1]))[3] == -12);
  CHECK(memcmp(arena, kUntouched, size) != 0);
  CHECK(memcmp(arena + 1 + size, kUntouched, sizeof arena - 1 - size) == 0);
  rabbet_tensor_destroy(outputs[0]);
  rabbet_tensor_destroy(outputs[1]);
  rabbet_context_destroy(context);
}

int main(int count, char** arguments) {
  rabbet_context* to_cancel = NULL;
  rabbet_context* context = NULL;
  rabbet_model* model = load(arguments[count - 1], &to_cancel);
  describe(model);
  pin_and_limit(arguments[count - 1]);
  OK(rabbet_context_create(model, &context));
  name_an_axis(model, context);

  const int64_t shape[] = {2, 2};
  float x[] = {1, 2, 3, 4};
  float y[4] = {0};
  rabbet_tensor* input = NULL;
  rabbet_tensor* outputs[] = {NULL, NULL};
  OK(rabbet_tensor_create(RABBET_F32, shape, 2, x, &input));
  lend_an_arena(model, input);
  rabbet_model_destroy(model);
  OK(rabbet_tensor_create(RABBET_F32, shape, 2, y, &outputs[0]));
  FAILS(rabbet_context_run(context, NULL, 0, outputs, 2), RABBET_ERROR_ARGUMENT, "'x' is missing");
  CHECK(!outputs[1]);
  OK(rabbet_context_run(context, &input, 1, outputs, 2));
  const float* z = rabbet_tensor_data(outputs[1]);
  CHECK(y[3] == 12 && z[3] == -12 && rabbet_tensor_dtype(outputs[1]) == RABBET_F32);

  rabbet_status told = RABBET_ERROR_OTHER;
  x[3] = 5;
  OK(rabbet_context_start(context, &input, 1, outputs, 2, note_status, &told));
  FAILS(rabbet_context_run(context, &input, 1, outputs, 2), RABBET_ERROR_ARGUMENT, "wait");
  OK(rabbet_context_wait(context));
  CHECK(told == RABBET_OK && z[3] == -15);

  to_cancel = context;
  OK(rabbet_context_start(context, &input, 1, outputs, 2, note_status, &told));
  FAILS(rabbet_context_wait(context), RABBET_ERROR_CANCELLED, "cancelled");
  CHECK(told == RABBET_ERROR_CANCELLED);
  x[0] = -1;
  FAILS(rabbet_context_run(context, &input, 1, outputs, 2), RABBET_ERROR_ARGUMENT, "negative");

  use_a_device(input);
  OK(rabbet_context_reset(context));
  rabbet_tensor_destroy(input);
  rabbet_tensor_destroy(outputs[0]);
  rabbet_tensor_destroy(outputs[1]);
  rabbet_context_destroy(context);
  puts(rabbet_version());
  return 0;
}
