/* The quantizer through the C interface, on the model of quantize/test_interface.py. */
#include <rabbet/rabbet.h>

#include "checks.h"

enum { kWidth = 64, kSamples = 40 };

typedef struct Feed {
  float values[kWidth];
  int given, shown, cancels;
  const char *problem, *text;
} Feed;

static const char* give(rabbet_sample* sample, void* user) {
  static const int64_t kShape[] = {1, kWidth};
  Feed* feed = user;
  rabbet_tensor* tensor = NULL;
  if (feed->given == kSamples) return feed->problem;
  for (int i = 0; i < kWidth; ++i)
    feed->values[i] = (float)((feed->given + 3) * (i + 1) * 37 % 101) / 50 - 1;
  ++feed->given;
  OK(rabbet_tensor_create(RABBET_F32, kShape, 2, feed->values, &tensor));
  OK(rabbet_sample_set_input(sample, "x", tensor));
  FAILS(rabbet_sample_set_input(sample, "x", NULL), RABBET_ERROR_ARGUMENT, "NULL");
  rabbet_tensor_destroy(tensor);
  if (feed->text) OK(rabbet_sample_set_text(sample, feed->text, strlen(feed->text)));
  return NULL;
}

static int show(const char* stage, int64_t done, int64_t total, void* user) {
  Feed* feed = user;
  CHECK(strlen(stage) > 0 && (total == 0 || done <= total));
  ++feed->shown;
  return feed->cancels;
}

int main(int count, char** arguments) {
  rabbet_quantize_options* options = NULL;
  rabbet_model* model = NULL;
  Feed sound = {.given = 0}, failing = {.problem = "the sensor is off"}, mixed = {.text = "a cat"},
       impatient = {.cancels = 1};
  const char *source = NULL, *target = NULL;
  char *json = NULL, *html = NULL;
  CHECK(count == 3);
  source = arguments[1];
  target = arguments[2];
  OK(rabbet_quantize_options_create(&options));
  OK(rabbet_quantize_options_set(options, "weights", "int8"));
  OK(rabbet_quantize_options_set(options, "activations", "int8"));
  OK(rabbet_quantize_options_set(options, "max_error", "0.5"));
  OK(rabbet_quantize_options_set(options, "threads", "1"));
  FAILS(rabbet_quantize_options_set(options, "max_error", "low"), RABBET_ERROR_ARGUMENT, "low");
  FAILS(rabbet_quantize_options_set(options, "bits", "8"), RABBET_ERROR_ARGUMENT, "bits");

  FAILS(rabbet_quantize(source, NULL, NULL, NULL, NULL, NULL, NULL, NULL), RABBET_ERROR_ARGUMENT,
        "target");
  FAILS(rabbet_quantize(source, target, options, NULL, NULL, NULL, &json, &html),
        RABBET_ERROR_ARGUMENT, "data");
  FAILS(rabbet_quantize(source, target, options, give, show, &failing, &json, &html),
        RABBET_ERROR_ARGUMENT, "the sensor is off");
  FAILS(rabbet_quantize(source, target, options, give, show, &mixed, &json, &html),
        RABBET_ERROR_ARGUMENT, "both");
  FAILS(rabbet_quantize(source, target, options, give, show, &impatient, &json, &html),
        RABBET_ERROR_CANCELLED, "cancelled");
  CHECK(impatient.shown == 1 && !json && !html);
  CHECK(rabbet_model_load(target, NULL, &model) == RABBET_ERROR_FILE);

  OK(rabbet_quantize(source, target, NULL, NULL, NULL, NULL, NULL, NULL));
  OK(rabbet_quantize(source, target, options, give, show, &sound, &json, &html));
  CHECK(sound.shown > 0 && strstr(json, "\"samples\":40") && strstr(html, "<table>"));
  OK(rabbet_model_load(target, NULL, &model));

  rabbet_model_destroy(model);
  rabbet_text_destroy(html);
  rabbet_text_destroy(json);
  rabbet_quantize_options_destroy(options);
  return 0;
}
