/* Strings and containers through the C interface, on the model of api/test_c.py. */
#include <rabbet/rabbet.h>
#include <string.h>

#include "checks.h"

enum { kWords, kRows, kWeights, kSpare, kInputs };
enum { kLonger, kMore, kScores, kNothing, kOutputs };

static void make_inputs(rabbet_tensor** inputs) {
  static const int64_t kTwo = 2;
  static float numbers[] = {1, 2};
  rabbet_tensor* vector = NULL;
  OK(rabbet_tensor_create(RABBET_STRING, &kTwo, 1, NULL, &inputs[kWords]));
  OK(rabbet_tensor_set_string(inputs[kWords], 0, "a\0b", 3));
  OK(rabbet_tensor_set_string(inputs[kWords], 1, "cat", 3));
  FAILS(rabbet_tensor_set_string(inputs[kWords], 2, "", 0), RABBET_ERROR_ARGUMENT, "2");
  CHECK(!rabbet_tensor_data(inputs[kWords]));
  OK(rabbet_tensor_create(RABBET_F32, &kTwo, 1, numbers, &vector));
  FAILS(rabbet_tensor_set_string(vector, 0, "", 0), RABBET_ERROR_ARGUMENT, "string");
  OK(rabbet_tensor_create_sequence(RABBET_F32, &vector, 1, &inputs[kRows]));
  OK(rabbet_tensor_create_map(inputs[kWords], vector, &inputs[kWeights]));
  rabbet_tensor_destroy(vector);
}

int main(int count, char** arguments) {
  rabbet_model* model = NULL;
  rabbet_context* context = NULL;
  rabbet_tensor *inputs[kInputs] = {NULL}, *outputs[kOutputs] = {NULL};
  const rabbet_tensor* scores = NULL;
  const char* text = NULL;
  size_t size = 0;
  CHECK(count == 2);
  OK(rabbet_model_load(arguments[1], NULL, &model));
  CHECK(rabbet_info_kind(rabbet_model_input(model, kWeights)) == RABBET_MAP);
  CHECK(rabbet_info_key_dtype(rabbet_model_input(model, kWeights)) == RABBET_STRING);
  CHECK(rabbet_info_is_optional(rabbet_model_input(model, kSpare)));
  OK(rabbet_context_create(model, &context));
  make_inputs(inputs);
  OK(rabbet_context_run(context, inputs, kInputs, outputs, kOutputs));

  text = rabbet_tensor_string(outputs[kLonger], 0, &size);
  CHECK(size == 6 && memcmp(text, "a\0ba\0b", 7) == 0);
  CHECK(!rabbet_tensor_string(outputs[kLonger], 2, &size));
  CHECK(rabbet_tensor_kind(outputs[kMore]) == RABBET_SEQUENCE);
  CHECK(rabbet_tensor_item_count(outputs[kMore]) == 2);
  CHECK(rabbet_tensor_rank(rabbet_tensor_item(outputs[kMore], 1)) == 2);
  CHECK(rabbet_tensor_kind(outputs[kScores]) == RABBET_MAPS);
  scores = rabbet_tensor_item(outputs[kScores], 1);
  CHECK(((float*)rabbet_tensor_data(scores))[0] == 2 &&
        ((float*)rabbet_tensor_data(scores))[1] == 0);
  CHECK(!outputs[kNothing]);

  /* The first run's results serve again, containers too. */
  OK(rabbet_tensor_set_string(inputs[kWords], 1, "dog", 3));
  OK(rabbet_context_run(context, inputs, kInputs, outputs, kOutputs));
  CHECK(strcmp(rabbet_tensor_string(outputs[kLonger], 1, &size), "dogdog") == 0);
  CHECK(((float*)rabbet_tensor_data(rabbet_tensor_item(outputs[kScores], 1)))[1] == 2);

  for (int i = 0; i < kInputs; ++i) rabbet_tensor_destroy(inputs[i]);
  for (int i = 0; i < kOutputs; ++i) rabbet_tensor_destroy(outputs[i]);
  rabbet_context_destroy(context);
  rabbet_model_destroy(model);
  return 0;
}
