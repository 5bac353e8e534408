/* Fine-tuning in the stable C interface, by the rules of rabbet.h. train.hpp says more of each
   function. */
#ifndef RABBET_TRAIN_H
#define RABBET_TRAIN_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <rabbet/rabbet.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct rabbet_train_options rabbet_train_options;
typedef struct rabbet_trainer rabbet_trainer;

/* Keys: "loss" ("cross_entropy", "mse"), "optimizer" ("adamw", "sgd"), "learning_rate", "momentum",
   "weight_decay", "lora", "lora_alpha", "clip", "accumulate", "classes", and "train", which adds a
   pattern each time. With no pattern, every weight is trained. */
rabbet_status rabbet_train_options_create(rabbet_train_options** options);
void rabbet_train_options_destroy(rabbet_train_options* options);
rabbet_status rabbet_train_options_set(rabbet_train_options* options, const char* key,
                                       const char* value);

/* Both kinds of options may be NULL. A trainer is for one call at a time. A call that fails has
   changed nothing. */
rabbet_status rabbet_trainer_create(const char* path, const rabbet_options* options,
                                    const rabbet_train_options* training, rabbet_trainer** trainer);
void rabbet_trainer_destroy(rabbet_trainer* trainer);

/* As a model's. The weights are those that are trained, in the file's order and layout. */
size_t rabbet_trainer_input_count(const rabbet_trainer* trainer);
size_t rabbet_trainer_output_count(const rabbet_trainer* trainer);
size_t rabbet_trainer_weight_count(const rabbet_trainer* trainer);
const rabbet_info* rabbet_trainer_input(const rabbet_trainer* trainer, size_t index);
const rabbet_info* rabbet_trainer_output(const rabbet_trainer* trainer, size_t index);
const rabbet_info* rabbet_trainer_weight(const rabbet_trainer* trainer, size_t index);
/* How many have been taken, with those of a checkpoint that was restored. */
int64_t rabbet_trainer_steps(const rabbet_trainer* trainer);
double rabbet_trainer_learning_rate(const rabbet_trainer* trainer);
rabbet_status rabbet_trainer_set_learning_rate(rabbet_trainer* trainer, double rate);

/* Inputs are in the model's order. The target holds floats for "mse". For "cross_entropy" it holds
   an integer label for each row of logits, and -100 is skipped. */

/* Makes one update. `loss`, which may be NULL, gets the mean loss before it. */
rabbet_status rabbet_trainer_step(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                  size_t input_count, const rabbet_tensor* target, double* loss);
/* Gives the mean loss, how many labels are not skipped, and how many of those have the largest
   logit. Each of the three may be NULL. */
rabbet_status rabbet_trainer_evaluate(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                      size_t input_count, const rabbet_tensor* target, double* loss,
                                      int64_t* labels, int64_t* correct);
/* These two fill the array with a new tensor for each weight or output, in order, which the caller
   destroys. */
rabbet_status rabbet_trainer_gradients(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                       size_t input_count, const rabbet_tensor* target,
                                       rabbet_tensor** gradients, size_t gradient_count);
rabbet_status rabbet_trainer_run(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                 size_t input_count, rabbet_tensor** outputs, size_t output_count);
/* The plan of one step as JSON, for rabbet_text_destroy. */
rabbet_status rabbet_trainer_plan(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                  size_t input_count, const rabbet_tensor* target, char** json);
/* Makes the step, evaluation, gradients or run in progress, if any, end soon. A step then either
   fails or finishes. Safe from any thread and from a signal handler. */
void rabbet_trainer_cancel(rabbet_trainer* trainer);

/* Writes the model in its own format or, for a language model with "lora", a PEFT adapter. */
rabbet_status rabbet_trainer_save(rabbet_trainer* trainer, const char* path);
/* A safetensors file with the trained weights and the optimizer's state. */
rabbet_status rabbet_trainer_checkpoint(rabbet_trainer* trainer, const char* path);
rabbet_status rabbet_trainer_restore(rabbet_trainer* trainer, const char* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
