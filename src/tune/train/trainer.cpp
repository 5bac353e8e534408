#include <cmath>

#include "backend/memory_space.h"
#include "base/poll.h"
#include "base/watch.h"
#include "compile/footprint.h"
#include "formats/folder.h"
#include "ir/evaluate.h"
#include "report/plans.h"
#include "runtime/model.h"
#include "tune/staging.h"
#include "tune/train/learned.h"
#include "tune/train/loss.h"
#include "tune/train/task.h"

namespace rabbet {
namespace {

using namespace tune;
using Kind = Task::Kind;

// Under a limit, the activations are given this share of their last room until a plan fits. At
// last they get what is least.
constexpr double kNextRoom = 0.7;
constexpr int kMostTries = 5;

// A target as the graph takes it.
struct Lesson {
  Tensor target;
  Dims labels;
  int64_t terms = 0;  // Of the mean.
};

Lesson lesson_of(const Course& course, Tensor given) {
  const bool fits = given && given.holds_numbers() && (given.data() || given.device()) &&
                    (course.has_labels() ? is_integer(given.dtype()) : is_float(given.dtype()));
  if (!fits || given.size() == 0) {
    fail(Error::Kind::argument, "the target for {} must hold {}, but is {}", course.options.loss,
         course.has_labels() ? "integer labels" : "floats", described(given));
  }
  if (given.device()) {
    const Tensor on_device = std::exchange(given, Tensor(given.dtype(), given.shape()));
    copy_tensor(on_device, given);
  }
  if (!course.has_labels()) {
    const bool converts = given.dtype() != course.real;
    return {converts ? from_reals(course.real, given.shape(), to_reals(given)) : given,
            {},
            given.size()};
  }
  Lesson lesson{Tensor(DType::i32, given.shape()), to_integers(given)};
  for (int64_t i = 0; i < given.size(); ++i) {
    int64_t& label = lesson.labels[i];
    if (label < 0 && given.dtype() == DType::u64) label = INT64_MAX;
    lesson.target.as<int32_t>()[i] =
        static_cast<int32_t>(std::clamp<int64_t>(label, INT32_MIN, INT32_MAX));
    lesson.terms += label != kSkippedLabel;
  }
  if (lesson.terms == 0)
    fail(Error::Kind::argument, "every label is {}, so the loss is not finite", kSkippedLabel);
  return lesson;
}

// The graph has changed nothing if this fails.
void check_outcome(std::span<const double> outcome, const Lesson& lesson) {
  const auto classes = static_cast<int64_t>(outcome[kClasses]);
  for (const int64_t label : lesson.labels) {
    if (label != kSkippedLabel && (label < 0 || label >= classes))
      fail(Error::Kind::argument, "the label {} is out of range for {} classes", label, classes);
  }
  if (!std::isfinite(outcome[kLoss])) {
    fail(Error::Kind::argument,
         "the loss is not finite ({}): look for such numbers in the inputs and "
         "the target, or lower the learning rate",
         outcome[kLoss]);
  }
  if (!std::isfinite(outcome[kNorm]))
    fail(Error::Kind::argument, "the norm of the gradients is not finite ({})", outcome[kNorm]);
}

std::shared_ptr<const Source> open_with_files(const std::string& path, const Options& options,
                                              std::vector<std::string>& files) {
  files = {path};
  const NamedFiles named(files);
  return open_model(path, options);
}

}  // namespace

struct Trainer::Impl {
  Impl(const std::string& path, const TrainOptions& options)
      : course(open_with_files(path, options, files), options),
        ports(course.source, {}),
        compiler(options, course.source.get()),
        runner(compiler, plans, {}, {}),
        rate(options.learning_rate) {
    const int64_t held = state_bytes(course);
    if (has_limit() && options.memory_limit <= held) {
      fail(Error::Kind::limit,
           "the memory limit of {} bytes is too low: the weights that are trained "
           "and the optimizer's state alone take {} bytes",
           options.memory_limit, held);
    }
    compiler.reserved = held;
    if (options.memory_limit == Options::kLeastMemory) room = 0;
    if (has_limit()) room = options.memory_limit - held;
    task(Kind::step);
    learned = Learned::fresh(course, compiler.state_home());
    for (size_t i = 0; i < course.trained.size(); ++i) {
      const auto& [dtype, shape] = course.weight(i).constant.type();
      weights.push_back({.name = course.weight(i).name, .dtype = dtype});
      for (const int64_t extent : shape) weights.back().shape.push_back({extent});
    }
  }

  bool has_limit() const { return compiler.memory_limit() > 0; }

  // Surrounds each public call that reads the weights.
  void in_turn(const std::atomic<bool>* cancel, const std::function<void()>& work) {
    guarded([&] {
      const Watch watch(cancel, course.options.timeout);
      const auto lock = lock_watched(turn);
      work();
    });
  }

  const Task& task(Kind kind) {
    const auto load_all = [this](size_t weight) {
      if (learned.lazy.contains(weight)) learned.lazy.at(weight).load_all();
    };
    const Task::Needs needs{std::ranges::any_of(compiler.backends(), &Backend::has_own_memory),
                            room, load_all};
    return tasks.try_emplace(kind, course, kind, needs).first->second;
  }

  // Does `work` with ever less room, until its plan is within the limit.
  void within_limit(Kind kind, std::span<const Tensor> operands,
                    const std::function<void(const Task&)>& work) {
    for (int tries = 1;; ++tries) {
      try {
        return work(task(kind));
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::limit || !has_limit() ||
            !std::string_view(error.what()).starts_with("the memory limit"))
          throw;
      }
      if (room == 0 || kind == Kind::run || kind == Kind::evaluate) fail_limit(kind, operands);
      room = tries < kMostTries ? static_cast<int64_t>(static_cast<double>(*room) * kNextRoom) : 0;
      tasks.erase(Kind::step);
      tasks.erase(Kind::gradients);
    }
  }

  [[noreturn]] void fail_limit(Kind kind, std::span<const Tensor> operands) {
    Options options = course.options;
    options.memory_limit = Options::kLeastMemory;
    Compiler least(options, course.source.get());
    PlanCache cache;
    Runner dry(least, cache, 0);
    dry.plan(task(kind), operands, none);
    const Footprint all = footprint_of(dry.outermost().path(), least, dry.outermost().host_use());
    // Smaller inputs may come next, which need not be computed twice.
    room = course.options.memory_limit - compiler.reserved;
    tasks.clear();
    fail(Error::Kind::limit,
         "the memory limit of {} bytes is too low: the least that would do is {} bytes",
         course.options.memory_limit,
         compiler.reserved + all.weight_bytes + all.arena_bytes + all.scratch_bytes);
  }

  // Unless the step `counts`, it changes nothing.
  std::vector<Tensor> operands_for(Kind kind, const Tensors& inputs, const Lesson& lesson,
                                   bool counts) {
    std::vector<Tensor> all = ports.order_inputs(inputs);
    for (auto& [weight, rows] : learned.lazy) rows.load_for(all);
    std::array settings = settings_for(course, learned.progress, rate);
    settings[kShare] = 1 / static_cast<double>(std::max<int64_t>(lesson.terms, 1));
    settings[kCounts] = counts ? 1 : 0;
    all.push_back(lesson.target);
    all.push_back(from_reals(course.real, {kSettings}, settings));
    const auto state = std::span(learned.state);
    const auto read = kind == Kind::step ? state : state.first(course.trained.size());
    all.insert(all.end(), read.begin(), read.end());
    return all;
  }

  std::vector<Tensor> results_for(const Task& task) const {
    std::vector<Tensor> results(task.outputs().size());
    if (task.replaced_inputs() > 0) std::ranges::copy(learned.state, results.begin() + 1);
    return results;
  }

  std::vector<Tensor> perform(Kind kind, const Tensors& inputs, const Lesson& lesson) {
    const std::vector<Tensor> operands = operands_for(kind, inputs, lesson, true);
    std::vector<Tensor> results;
    within_limit(kind, operands, [&](const Task& chosen) {
      // So that a run that resumes draws the same numbers.
      runner.reseed(mix(course.options.seed.value_or(0), learned.progress.steps));
      results = results_for(chosen);
      runner.run(chosen, operands, results, none);
    });
    if (kind != Kind::run) check_outcome(to_reals(results[0]), lesson);
    return results;
  }

  // Of a step whose whole plan the runner knows.
  using Reporter = std::function<std::string(const Task&, std::span<const Tensor> operands)>;
  std::string report(const Tensors& inputs, const Tensor& target, const Reporter& describe) {
    std::string text;
    in_turn(nullptr, [&] {
      const auto operands = operands_for(Kind::step, inputs, lesson_of(course, target), false);
      within_limit(Kind::step, operands, [&](const Task& chosen) {
        runner.plan(chosen, operands, none);
        text = describe(chosen, operands);
      });
    });
    return text;
  }

  std::vector<std::string> files;
  Course course;
  SignatureFunction ports;
  Compiler compiler;
  PlanCache plans;
  Runner runner;
  State none;
  std::map<Kind, Task> tasks;
  std::optional<int64_t> room;  // For the activations.
  std::vector<TensorInfo> weights;

  ForkMutex turn{ForkMutex::Fork::passes};
  Learned learned;
  std::atomic<double> rate;
  std::atomic<int64_t> steps = 0;  // Those of `learned`, for any thread.
};

Trainer::Trainer(const std::string& path, const TrainOptions& options)
    : impl_(guarded([&] { return std::make_unique<Impl>(path, options); })) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<TensorInfo>& Trainer::inputs() const { return impl_->course.source->inputs; }
const std::vector<TensorInfo>& Trainer::optional_inputs() const {
  return impl_->course.source->defaults;
}
const std::vector<TensorInfo>& Trainer::outputs() const { return impl_->course.source->outputs; }
Model::Signature Trainer::signature() const {
  const std::vector<Signature>& all = impl_->course.source->signatures;
  return all.empty() ? Model::Signature()
                     : Model::Signature{all[0].key, all[0].inputs, all[0].outputs};
}
const std::vector<TensorInfo>& Trainer::weights() const { return impl_->weights; }
const std::vector<std::string>& Trainer::files() const { return impl_->files; }
int64_t Trainer::steps() const { return impl_->steps; }
double Trainer::learning_rate() const { return impl_->rate; }

void Trainer::set_learning_rate(double rate) {
  check_learning_rate(rate);
  impl_->rate = rate;
}

double Trainer::step(const Tensors& inputs, const Tensor& target, const std::atomic<bool>* cancel) {
  double loss = 0;
  impl_->in_turn(cancel, [&] {
    const Tensor outcome = impl_->perform(Kind::step, inputs, lesson_of(impl_->course, target))[0];
    loss = element(outcome, kLoss).real;
    auto& [steps, updates, summed] = impl_->learned.progress;
    impl_->steps = ++steps;
    summed = (summed + 1) % impl_->course.options.accumulate;
    updates += summed == 0;
  });
  return loss;
}

Tensors Trainer::gradients(const Tensors& inputs, const Tensor& target,
                           const std::atomic<bool>* cancel) {
  Tensors named;
  impl_->in_turn(cancel, [&] {
    const auto results = impl_->perform(Kind::gradients, inputs, lesson_of(impl_->course, target));
    for (size_t i = 1; i < results.size(); ++i) named[impl_->weights[i - 1].name] = results[i];
  });
  return named;
}

Evaluation Trainer::evaluate(const Tensors& inputs, const Tensor& target,
                             const std::atomic<bool>* cancel) {
  Evaluation found;
  impl_->in_turn(cancel, [&] {
    const Lesson lesson = lesson_of(impl_->course, target);
    const std::vector<double> outcome = to_reals(impl_->perform(Kind::evaluate, inputs, lesson)[0]);
    found = {outcome[kLoss], lesson.labels.empty() ? 0 : lesson.terms,
             static_cast<int64_t>(outcome[kHits])};
  });
  return found;
}

Tensors Trainer::run(const Tensors& inputs, const std::atomic<bool>* cancel) {
  Tensors named;
  impl_->in_turn(cancel, [&] {
    const std::vector<Tensor> results = impl_->perform(Kind::run, inputs, {});
    for (size_t i = 0; i < results.size(); ++i) named.emplace(outputs()[i].name, results[i]);
  });
  return named;
}

std::string Trainer::plan(const Tensors& inputs, const Tensor& target) {
  return impl_->report(inputs, target, [&](const Task&, std::span<const Tensor>) {
    return plan_report(impl_->runner.outermost(), impl_->compiler, impl_->compiler.reserved);
  });
}

std::string Trainer::picture(const Tensors& inputs, const Tensor& target) {
  return impl_->report(inputs, target, [&](const Task&, std::span<const Tensor>) {
    return plan_picture(impl_->runner.outermost(), impl_->compiler);
  });
}

std::string Trainer::profile(const Tensors& inputs, const Tensor& target, int runs) {
  Runner& runner = impl_->runner;
  return impl_->report(inputs, target, [&](const Task& task, std::span<const Tensor> operands) {
    const auto run = [&] {
      std::vector<Tensor> results = impl_->results_for(task);
      runner.reseed(0);
      return seconds_of([&] { runner.run(task, operands, results, impl_->none); });
    };
    return profile_report(runner.outermost(), impl_->compiler, runs, run, [&] {
      runner.reseed(0);
      runner.plan(task, operands, impl_->none);
    });
  });
}

void Trainer::save(const std::string& path) {
  const Course& course = impl_->course;
  impl_->in_turn(nullptr, [&] {
    std::vector<Constant> trained(course.tuning->weights.size());
    for (size_t i = 0; i < course.trained.size(); ++i)
      trained[course.trained[i].position] = impl_->learned.stored(course, i);
    Staging staging(path, impl_->files);
    course.tuning->write(trained, staging.fresh_path());
    staging.commit();
  });
}

void Trainer::checkpoint(const std::string& path) {
  impl_->in_turn(nullptr, [&] {
    Staging staging(path, impl_->files);
    impl_->learned.write(impl_->course, staging.fresh_path());
    staging.commit();
  });
}

void Trainer::restore(const std::string& path) {
  impl_->in_turn(nullptr, [&] {
    impl_->learned = Learned::read(impl_->course, impl_->compiler.state_home(), path);
    impl_->steps = impl_->learned.progress.steps;
  });
}

}  // namespace rabbet
