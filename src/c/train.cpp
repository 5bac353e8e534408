// The trainer and its options.
#include <rabbet/train.h>

#include <rabbet/train.hpp>

#include "c/handles.h"
#include "c/option_text.h"

using namespace rabbet;
using namespace rabbet::c;

// NOLINTBEGIN(readability-identifier-naming): the C interface names these.
struct rabbet_train_options : TrainOptions {
  bool has_patterns = false;  // The first takes the default's place.
};
struct rabbet_trainer : Trainer {
  using Trainer::Trainer;
  std::atomic<bool> cancelled = false;
};
// NOLINTEND(readability-identifier-naming)

namespace {

void set_for_training(rabbet_train_options& options, std::string_view key, std::string_view value) {
  if (key == "train") {
    if (!std::exchange(options.has_patterns, true)) options.train.clear();
    options.train.emplace_back(value);
  } else if (key == "loss") {
    options.loss = either(key, value, "cross_entropy", "mse");
  } else if (key == "optimizer") {
    options.optimizer = either(key, value, "adamw", "sgd");
  } else if (key == "learning_rate") {
    options.learning_rate = number<double>(key, value);
  } else if (key == "momentum") {
    options.momentum = number<double>(key, value);
  } else if (key == "weight_decay") {
    options.weight_decay = number<double>(key, value);
  } else if (key == "lora") {
    options.lora = number<int64_t>(key, value);
  } else if (key == "lora_alpha") {
    options.lora_alpha = number<double>(key, value);
  } else if (key == "clip") {
    options.clip = number<double>(key, value);
  } else if (key == "accumulate") {
    options.accumulate = number<int64_t>(key, value);
  } else if (key == "classes") {
    options.classes = number<int64_t>(key, value);
  } else {
    fail(Error::Kind::argument, "unknown option '{}'", key);
  }
}

// Starts a call on these inputs.
Tensors begin_call(rabbet_trainer* trainer, rabbet_tensor* const* inputs, size_t count) {
  given(trainer, "trainer")->cancelled = false;
  return by_name(trainer->inputs(), trainer->optional_inputs(), inputs, count);
}

const Tensor& target_at(const rabbet_tensor* target) { return c::unwrap(given(target, "target")); }

// The caller gets all of them, or none.
void hand_out(const std::vector<TensorInfo>& infos, const Tensors& tensors, const char* name,
              rabbet_tensor** array, size_t count) {
  if (count != infos.size())
    fail(Error::Kind::argument, "expected {} {}, found {}", infos.size(), name, count);
  given(array, name);
  std::vector<std::unique_ptr<Tensor>> made(count);
  for (size_t i = 0; i < count; ++i) {
    if (const Tensor& tensor = tensors.at(infos[i].name))
      made[i] = std::make_unique<Tensor>(tensor);
  }
  for (size_t i = 0; i < count; ++i) array[i] = wrap(made[i].release());
}

rabbet_status with_file(void (Trainer::*call)(const std::string&), rabbet_trainer* trainer,
                        const char* path) {
  return status_of([&] { (given(trainer, "trainer")->*call)(given(path, "path")); });
}

}  // namespace

rabbet_status rabbet_train_options_create(rabbet_train_options** options) {
  return status_of([&] {
    given(options, "options");
    *options = new rabbet_train_options();
  });
}

void rabbet_train_options_destroy(rabbet_train_options* options) { delete options; }

rabbet_status rabbet_train_options_set(rabbet_train_options* options, const char* key,
                                       const char* value) {
  return status_of([&] {
    set_for_training(*given(options, "options"), given(key, "key"), given(value, "value"));
  });
}

rabbet_status rabbet_trainer_create(const char* path, const rabbet_options* options,
                                    const rabbet_train_options* training,
                                    rabbet_trainer** trainer) {
  return status_of([&] {
    given(trainer, "trainer");
    rabbet_train_options how = training ? *training : rabbet_train_options();
    if (options) static_cast<Options&>(how) = static_cast<const Options&>(*options);
    *trainer = new rabbet_trainer(given(path, "path"), how);
  });
}

void rabbet_trainer_destroy(rabbet_trainer* trainer) { delete trainer; }

size_t rabbet_trainer_input_count(const rabbet_trainer* trainer) {
  return trainer->inputs().size();
}

size_t rabbet_trainer_output_count(const rabbet_trainer* trainer) {
  return trainer->outputs().size();
}

size_t rabbet_trainer_weight_count(const rabbet_trainer* trainer) {
  return trainer->weights().size();
}

const rabbet_info* rabbet_trainer_input(const rabbet_trainer* trainer, size_t index) {
  return info_at(trainer->inputs(), trainer->optional_inputs(), index);
}

const rabbet_info* rabbet_trainer_output(const rabbet_trainer* trainer, size_t index) {
  return info_at(trainer->outputs(), {}, index);
}

const rabbet_info* rabbet_trainer_weight(const rabbet_trainer* trainer, size_t index) {
  return info_at(trainer->weights(), {}, index);
}

int64_t rabbet_trainer_steps(const rabbet_trainer* trainer) { return trainer->steps(); }

double rabbet_trainer_learning_rate(const rabbet_trainer* trainer) {
  return trainer->learning_rate();
}

rabbet_status rabbet_trainer_set_learning_rate(rabbet_trainer* trainer, double rate) {
  return status_of([&] { given(trainer, "trainer")->set_learning_rate(rate); });
}

rabbet_status rabbet_trainer_step(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                  size_t input_count, const rabbet_tensor* target, double* loss) {
  return status_of([&] {
    const Tensors named = begin_call(trainer, inputs, input_count);
    const double before = trainer->step(named, target_at(target), &trainer->cancelled);
    if (loss) *loss = before;
  });
}

rabbet_status rabbet_trainer_evaluate(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                      size_t input_count, const rabbet_tensor* target, double* loss,
                                      int64_t* labels, int64_t* correct) {
  return status_of([&] {
    const Tensors named = begin_call(trainer, inputs, input_count);
    const Evaluation found = trainer->evaluate(named, target_at(target), &trainer->cancelled);
    if (loss) *loss = found.loss;
    if (labels) *labels = found.labels;
    if (correct) *correct = found.correct;
  });
}

rabbet_status rabbet_trainer_gradients(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                       size_t input_count, const rabbet_tensor* target,
                                       rabbet_tensor** gradients, size_t gradient_count) {
  return status_of([&] {
    const Tensors named = begin_call(trainer, inputs, input_count);
    hand_out(trainer->weights(), trainer->gradients(named, target_at(target), &trainer->cancelled),
             "gradients", gradients, gradient_count);
  });
}

rabbet_status rabbet_trainer_run(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                 size_t input_count, rabbet_tensor** outputs, size_t output_count) {
  return status_of([&] {
    const Tensors named = begin_call(trainer, inputs, input_count);
    hand_out(trainer->outputs(), trainer->run(named, &trainer->cancelled), "outputs", outputs,
             output_count);
  });
}

rabbet_status rabbet_trainer_plan(rabbet_trainer* trainer, rabbet_tensor* const* inputs,
                                  size_t input_count, const rabbet_tensor* target, char** json) {
  return status_of([&] {
    const Tensors named = begin_call(trainer, inputs, input_count);
    given(json, "json");
    *json = new_text(trainer->plan(named, target_at(target)));
  });
}

void rabbet_trainer_cancel(rabbet_trainer* trainer) { trainer->cancelled = true; }

rabbet_status rabbet_trainer_save(rabbet_trainer* trainer, const char* path) {
  return with_file(&Trainer::save, trainer, path);
}

rabbet_status rabbet_trainer_checkpoint(rabbet_trainer* trainer, const char* path) {
  return with_file(&Trainer::checkpoint, trainer, path);
}

rabbet_status rabbet_trainer_restore(rabbet_trainer* trainer, const char* path) {
  return with_file(&Trainer::restore, trainer, path);
}
