/* The trainer through the C interface, on the model of train/test_interface.py. It prints the loss
   of each of two steps, between which it resumes from a checkpoint. */
#include <rabbet/train.h>

#include "checks.h"

static rabbet_trainer* open_trainer(const char* path) {
  rabbet_options* options = NULL;
  rabbet_train_options* training = NULL;
  rabbet_trainer* trainer = NULL;
  OK(rabbet_options_create(&options));
  OK(rabbet_options_set(options, "threads", "1"));
  OK(rabbet_train_options_create(&training));
  OK(rabbet_train_options_set(training, "optimizer", "sgd"));
  OK(rabbet_train_options_set(training, "learning_rate", "0.25"));
  FAILS(rabbet_train_options_set(training, "lora", "many"), RABBET_ERROR_ARGUMENT, "many");
  FAILS(rabbet_train_options_set(training, "epochs", "1"), RABBET_ERROR_ARGUMENT, "epochs");

  OK(rabbet_train_options_set(training, "train", "c1"));
  OK(rabbet_trainer_create(path, NULL, training, &trainer));
  CHECK(rabbet_trainer_weight_count(trainer) == 1);
  rabbet_trainer_destroy(trainer);

  OK(rabbet_train_options_set(training, "train", "?0"));
  OK(rabbet_trainer_create(path, options, training, &trainer));
  rabbet_train_options_destroy(training);
  rabbet_options_destroy(options);
  return trainer;
}

static void check_descriptions(const rabbet_trainer* trainer) {
  CHECK(rabbet_trainer_input_count(trainer) == 1 && rabbet_trainer_output_count(trainer) == 1);
  CHECK(strcmp(rabbet_info_name(rabbet_trainer_input(trainer, 0)), "x") == 0);
  CHECK(rabbet_info_extent(rabbet_trainer_output(trainer, 0), 1) == 3);
  CHECK(rabbet_trainer_weight_count(trainer) == 2 && !rabbet_trainer_weight(trainer, 2));
  CHECK(strcmp(rabbet_info_name(rabbet_trainer_weight(trainer, 1)), "c1") == 0);
}

/* None of these calls changes a weight. It gives the loss. */
static double look(rabbet_trainer* trainer, rabbet_tensor* x, const rabbet_tensor* target) {
  rabbet_tensor *gradients[2] = {NULL, NULL}, *logits = NULL;
  char* plan = NULL;
  double loss = 0;
  int64_t labels = 0;
  OK(rabbet_trainer_gradients(trainer, &x, 1, target, gradients, 2));
  CHECK(rabbet_tensor_rank(gradients[0]) == 2 && rabbet_tensor_rank(gradients[1]) == 1);
  OK(rabbet_trainer_run(trainer, &x, 1, &logits, 1));
  CHECK(rabbet_tensor_bytes(logits) == 6 * sizeof(float));
  OK(rabbet_trainer_plan(trainer, &x, 1, target, &plan));
  CHECK(strstr(plan, "arena_bytes") != NULL);
  OK(rabbet_trainer_evaluate(trainer, &x, 1, target, &loss, &labels, NULL));
  CHECK(labels == 2);
  FAILS(rabbet_trainer_gradients(trainer, &x, 1, target, gradients, 1), RABBET_ERROR_ARGUMENT,
        "expected 2 gradients");
  FAILS(rabbet_trainer_step(trainer, &x, 1, NULL, NULL), RABBET_ERROR_ARGUMENT, "'target' is NULL");
  FAILS(rabbet_trainer_step(NULL, &x, 1, target, NULL), RABBET_ERROR_ARGUMENT, "'trainer' is NULL");
  FAILS(rabbet_trainer_set_learning_rate(trainer, -1), RABBET_ERROR_ARGUMENT, "rate");
  rabbet_text_destroy(plan);
  rabbet_tensor_destroy(logits);
  rabbet_tensor_destroy(gradients[0]);
  rabbet_tensor_destroy(gradients[1]);
  return loss;
}

int main(int count, char** arguments) {
  static const int64_t kShape[] = {2, 4};
  float values[] = {1, 0, 2, 0, 0, -1, 0, 3};
  int64_t labels[] = {2, 0};
  rabbet_tensor *x = NULL, *target = NULL;
  rabbet_trainer* trainer = NULL;
  double loss = 0;
  CHECK(count == 4);
  OK(rabbet_tensor_create(RABBET_F32, kShape, 2, values, &x));
  OK(rabbet_tensor_create(RABBET_I64, kShape, 1, labels, &target));
  FAILS(rabbet_trainer_create("absent.onnx", NULL, NULL, &trainer), RABBET_ERROR_FILE, "absent");

  trainer = open_trainer(arguments[1]);
  check_descriptions(trainer);
  printf("%.9g\n", look(trainer, x, target));
  rabbet_trainer_cancel(trainer); /* No call is in progress. */
  OK(rabbet_trainer_step(trainer, &x, 1, target, NULL));
  OK(rabbet_trainer_checkpoint(trainer, arguments[3]));
  rabbet_trainer_destroy(trainer);

  trainer = open_trainer(arguments[1]);
  OK(rabbet_trainer_restore(trainer, arguments[3]));
  CHECK(rabbet_trainer_steps(trainer) == 1 && rabbet_trainer_learning_rate(trainer) == 0.25);
  OK(rabbet_trainer_step(trainer, &x, 1, target, &loss));
  printf("%.9g\n", loss);
  OK(rabbet_trainer_save(trainer, arguments[2]));
  rabbet_trainer_destroy(trainer);
  rabbet_tensor_destroy(target);
  rabbet_tensor_destroy(x);
  return 0;
}
