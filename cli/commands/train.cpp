#include <algorithm>
#include <cmath>
#include <filesystem>

#include <rabbet/interruptible.hpp>

#include "base/json.h"
#include "commands/epochs.h"
#include "commands/language.h"
#include "io/labels.h"
#include "io/progress.h"
#include "io/strings.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostWarmUpSteps = 20;

int64_t trained_numbers(const Trainer& trainer) {
  int64_t total = 0;
  for (const TensorInfo& weight : trainer.weights()) {
    int64_t size = 1;
    for (const Dimension& axis : weight.shape) size *= axis.extent;
    total += size;
  }
  return total;
}

// AdamW moves each number by about the rate. So this moves the weights as far in a step, however
// many there are: 1e-4 for a ResNet-18, and 4e-3 for a last layer alone.
double default_rate(const Trainer& trainer, const std::string& optimizer) {
  constexpr double kDistance = 0.3, kLeast = 2e-5, kMost = 1e-2, kForSgd = 1e-2;
  if (optimizer == "sgd") return kForSgd;
  return std::clamp(kDistance / std::sqrt(trained_numbers(trainer)), kLeast, kMost);
}

// Nothing is lost if nobody reads it.
void say(const std::string& line) {
  std::fputs((line + '\n').c_str(), stdout);
  std::fflush(stdout);
}

class Training {
 public:
  Training(const Arguments& arguments, const Dataset& data, Trainer& trainer, Epochs& epochs)
      : arguments_(arguments),
        data_(data),
        trainer_(trainer),
        epochs_(epochs),
        rate_(
            arguments.learning_rate.value_or(default_rate(trainer, arguments.training.optimizer))),
        first_step_(trainer.steps()),
        saved_steps_(first_step_) {}

  void run() {
    introduce();
    try {
      report_.add("before", with_held_out(Json::object(), "before"));
      Json finished = Json::array();
      while (trainer_.steps() < arguments_.epochs * epochs_.steps_each())
        finished.push(run_epoch());
      report_.add("epochs", finished);
    } catch (const Error& error) {
      meter_.erase();
      if (!StopRequest::is_made()) stop("{}; {}", error.what(), what_is_kept());
      write_checkpoint();
      complain("interrupted: " + what_is_kept());
      throw;
    }
  }

  void conclude(const std::string& labels) {
    report_.add("steps", trainer_.steps());
    report_.add("output", arguments_.output);
    report_.add("labels", labels.empty() ? Json() : labels);
    if (arguments_.json) return say(report_.text());
    show("wrote", arguments_.output + (labels.empty() ? "" : " and " + labels));
  }

 private:
  void show(std::string_view title, const std::string& text) {
    meter_.erase();
    if (!arguments_.json) say(fmt::format("{:<11} {}", title, printable(text)));
  }

  void introduce() {
    Json names = Json::array();
    for (const std::string& name : data_.class_names) names.push(name);
    report_ = Json::object({{"examples", epochs_.training_size()},
                            {"held_out", epochs_.held_out_size()},
                            {"classes", names},
                            {"new_head", data_.classes.has_value()},
                            {"trained_numbers", trained_numbers(trainer_)},
                            {"loss", data_.loss},
                            {"learning_rate", rate_},
                            {"resumed_steps", first_step_}});
    const size_t classes = data_.class_names.size();
    show("examples", fmt::format("{} to train on, {} held out{}", epochs_.training_size(),
                                 epochs_.held_out_size(),
                                 classes ? fmt::format(", of {} classes", classes) : ""));
    show("training", fmt::format("{} numbers in {} weights{}; {}, {} at a rate of {:.2g}",
                                 trained_numbers(trainer_), trainer_.weights().size(),
                                 data_.classes ? ", with a new last layer" : "", data_.loss,
                                 arguments_.training.optimizer, rate_));
    if (first_step_ > 0) {
      show("resuming", fmt::format("{}, after step {} of {}", arguments_.checkpoint, first_step_,
                                   arguments_.epochs * epochs_.steps_each()));
    }
  }

  // Does `work`, which a signal asks to end through `cancel_`: a step knows where it may.
  void unless_stopped(const std::function<void()>& work) {
    if (StopRequest::is_made()) throw Error(Error::Kind::cancelled, "training was interrupted");
    const auto poll = [&] {
      cancel_ = StopRequest::is_made();
      return false;
    };
    interruptible(poll, work);
  }

  // It does not depend on --epochs, so that a finished run can be given more.
  double rate_at(int64_t step) const {
    const int64_t warm_up = std::min(epochs_.steps_each(), kMostWarmUpSteps);
    return rate_ * std::min(1.0, static_cast<double>(step + 1) / static_cast<double>(warm_up));
  }

  Json run_epoch() {
    const auto start = std::chrono::steady_clock::now();
    const int64_t each = epochs_.steps_each(), epoch = trainer_.steps() / each + 1;
    const std::string title = fmt::format("epoch {}/{}", epoch, arguments_.epochs);
    double sum = 0, count = 0;
    for (int64_t step = trainer_.steps(); step < epoch * each; ++step) {
      meter_.show(count > 0 ? fmt::format("{}, loss {:.4g}", title, sum / count) : title,
                  step % each, each);
      unless_stopped([&] {
        const Examples batch = epochs_.training_batch(step);
        trainer_.set_learning_rate(rate_at(step));
        const double loss = trainer_.step(batch.inputs, batch.target, &cancel_);
        const double weight = counted(batch.target);
        sum += loss * weight;
        count += weight;
      });
    }
    write_checkpoint();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return with_held_out(
        Json::object({{"epoch", epoch}, {"seconds", time.count()}, {"loss", sum / count}}), title,
        {fmt::format("{:.1f} s", time.count()), fmt::format("loss {:.4g}", sum / count)});
  }

  // How many values a batch's loss is the mean of.
  double counted(const Tensor& target) const {
    const int64_t skipped =
        data_.loss == "mse" ? 0 : std::ranges::count(target.as<int64_t>(), kSkippedLabel);
    return static_cast<double>(target.size() - skipped);
  }

  // Measures the held-out examples, and shows them after `parts`.
  Json with_held_out(Json figures, const std::string& title, std::vector<std::string> parts = {}) {
    double sum = 0, count = 0, correct = 0;
    for (int64_t index = 0; index < epochs_.held_out_batches(); ++index) {
      meter_.show(title + ", held out", index, epochs_.held_out_batches());
      unless_stopped([&] {
        const Examples batch = epochs_.held_out_batch(index);
        const Evaluation found = trainer_.evaluate(batch.inputs, batch.target, &cancel_);
        sum += found.loss * counted(batch.target);
        count += counted(batch.target);
        correct += static_cast<double>(found.correct);
      });
    }
    const bool has_accuracy = count > 0 && data_.loss != "mse";
    figures.add("held_out_loss", count > 0 ? Json(sum / count) : Json());
    figures.add("accuracy", has_accuracy ? Json(correct / count) : Json());
    if (count > 0) parts.push_back(fmt::format("held-out loss {:.4g}", sum / count));
    if (has_accuracy) parts.push_back(fmt::format("accuracy {:.1f}%", 100 * correct / count));
    if (!parts.empty()) show(title, joined(parts));
    return figures;
  }

  void write_checkpoint() {
    if (arguments_.checkpoint.empty() || trainer_.steps() == saved_steps_) return;
    trainer_.checkpoint(arguments_.checkpoint);
    saved_steps_ = trainer_.steps();
  }

  std::string what_is_kept() const {
    std::string unwritten = arguments_.output + " was not written";
    if (saved_steps_ > 0) {
      return fmt::format("{}, and {} holds the first {} step(s), from which the same call goes on",
                         unwritten, arguments_.checkpoint, saved_steps_);
    }
    if (trainer_.steps() == 0) return unwritten;
    return fmt::format("{}, and {} step(s) are lost{}", unwritten, trainer_.steps(),
                       arguments_.checkpoint.empty() ? " (see --checkpoint)" : "");
  }

  const Arguments& arguments_;
  const Dataset& data_;
  Trainer& trainer_;
  Epochs& epochs_;
  double rate_;
  int64_t first_step_, saved_steps_;
  std::atomic<bool> cancel_ = false;
  Meter meter_;
  Json report_;
};

// The trainer writes the source's format, whatever the name says.
void check_model_suffix(const Arguments& arguments) {
  const auto claims_model = [](const std::string& path) {
    return !format_of(path).empty() && has_format(path, ".onnx .tflite .circle .gguf");
  };
  if (claims_model(arguments.model) && claims_model(arguments.output))
    check_format(arguments.output, format_of(arguments.model));
}

fs::path without_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

std::string labels_beside(const std::string& output) {
  return without_slash(output).replace_extension(".labels.txt");
}

bool writes_folder(const Model& model, const Arguments& arguments) {
  const auto is_in_folder = [](const std::string& file) { return file.ends_with(".safetensors"); };
  return (arguments.training.lora && takes_texts(model)) ||
         std::ranges::any_of(model.files(), is_in_folder);
}

// A file that can be written if the model can: the output itself, or one in the folder that it is.
std::string output_file(const Model& model, const Arguments& arguments) {
  const fs::path output = arguments.output;
  if (!writes_folder(model, arguments)) {
    check_model_suffix(arguments);
    return output;
  }
  if (same_file(output, arguments.model))
    throw UsageError(arguments.output + " is the model's own folder, and would be overwritten");
  if (fs::is_directory(output))
    return output / (arguments.training.lora ? "adapter_config.json" : "config.json");
  if (fs::exists(without_slash(output)))
    stop("cannot write {}: expected a folder, found a file", arguments.output);
  return without_slash(output);
}

// `written` may have empty paths.
void check_written(std::span<const std::string> written, std::span<const std::string> read) {
  for (size_t i = 0; i < written.size(); ++i) {
    if (written[i].empty()) continue;
    check_output(written[i], read);
    if (is_standard_output(written[i]) || fs::is_other(written[i]))
      stop("cannot write {}: expected a file, not a device or a pipe", written[i]);
    for (const std::string& earlier : written.first(i)) {
      if (!earlier.empty() && same_target(earlier, written[i]))
        throw UsageError(written[i] + " would be written twice, with different content");
    }
  }
}

Dataset read_dataset(const Model& model, const Arguments& arguments, Notes& notes) {
  if (std::error_code error; !fs::exists(fs::status(arguments.dataset, error)))
    stop("cannot read {}: {}", arguments.dataset, error.message());
#ifdef RABBET_HAS_LANGUAGE
  if (is_taken_as_language(model, arguments)) return language_dataset(arguments, notes);
#endif
  input_files(model, arguments);  // It checks the names in --shape.
  return fs::is_directory(arguments.dataset) ? folder_dataset(model, arguments, notes)
                                             : array_dataset(model, arguments, notes);
}

Trainer open_trainer(const Arguments& arguments, const Dataset& data) {
  TrainOptions options = arguments.training;
  static_cast<Options&>(options) = static_cast<const Options&>(arguments.options);
  options.seed = arguments.options.seed.value_or(0);
  if (!arguments.patterns.empty()) options.train = arguments.patterns;
  options.loss = data.loss;
  options.classes = data.classes;
  Trainer trainer(arguments.model, options);
  if (!arguments.checkpoint.empty() && fs::exists(arguments.checkpoint))
    trainer.restore(arguments.checkpoint);
  return trainer;
}

Epochs plan_epochs(const Arguments& arguments, const Dataset& data, const Trainer& trainer,
                   int64_t usual_batch, Notes& notes) {
  const int64_t unit = batch_unit(trainer.inputs());
  if (arguments.batch % unit != 0)
    stop("the model takes multiples of {} examples, not --batch {}", unit, arguments.batch);
  const int64_t batch =
      arguments.batch > 0 ? arguments.batch : (usual_batch + unit - 1) / unit * unit;
  Epochs epochs(data, arguments.held_out, batch, unit, arguments.options.seed.value_or(0));
  const int64_t steps = arguments.epochs * epochs.steps_each();
  const int64_t accumulate = arguments.training.accumulate;
  if (steps < accumulate) stop("{} step(s) make no update with --accumulate {}", steps, accumulate);
  if (steps % accumulate != 0)
    notes.add(
        fmt::format("the last {} step(s) make no update (see --accumulate)", steps % accumulate));
  if (trainer.steps() >= steps) {
    notes.add(fmt::format("{} holds {} steps, and {} epoch(s) have {}: none is left to take",
                          arguments.checkpoint, trainer.steps(), arguments.epochs, steps));
  }
  return epochs;
}

}  // namespace

void train(const Arguments& arguments) {
  if (arguments.output.empty()) throw UsageError("expected -o FILE, where to write the model");
  const Model model(arguments.model, arguments.options);
  Notes notes;
  std::vector<std::string> read = model.files();
  const std::string output = output_file(model, arguments);
  // Once before the data is checked, which takes long, and once with its files.
  check_written(std::array{output, arguments.checkpoint}, read);
  const Dataset data = read_dataset(model, arguments, notes);
  const std::string labels = data.class_names.empty() ? "" : labels_beside(arguments.output);
  read.insert(read.end(), data.files.begin(), data.files.end());
  check_written(std::array{output, arguments.checkpoint, labels}, read);

  Trainer trainer = open_trainer(arguments, data);
  Epochs epochs =
      plan_epochs(arguments, data, trainer, takes_texts(model) ? 1 : kTrainingBatch, notes);
  notes.show();
  const StopRequest request;
  Training training(arguments, data, trainer, epochs);
  training.run();
  trainer.save(arguments.output);
  if (!labels.empty()) write_file(labels, label_lines(data.class_names));
  training.conclude(labels);
}

}  // namespace rabbet::cli
