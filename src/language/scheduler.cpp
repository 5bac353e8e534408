#include "language/scheduler.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/watch.h"
#include "language/sole_use.h"

namespace rabbet::language {
namespace {

constexpr int64_t kMostPlaces = 4096;

int64_t checked_size(int64_t size) {
  if (size >= 1 && size <= kMostPlaces) return size;
  fail(Error::Kind::argument, "size: expected 1 to {}, found {}", kMostPlaces, size);
}

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

Scheduler::Scheduler(std::shared_ptr<const LoadedModel> model, int64_t size)
    : model_(std::move(model)),
      size_(checked_size(size)),
      free_(std::make_shared<std::atomic<int64_t>>(size)),
      pass_(*model_, size),
      places_(pass_, size, model_->sizes.least_copy) {}

std::shared_ptr<Progress> Scheduler::admit(std::span<const int32_t> prompt,
                                           const GenerateOptions& options) {
  const SoleUse use(busy_, "batch");
  retire();
  if (std::ssize(jobs_) == size_) {
    fail(Error::Kind::limit, "the batch is full: each of its {} places has a generation", size_);
  }
  std::list<Job> arrival;
  Job& job = arrival.emplace_back(*model_, prompt, options, free_);
  if (job.progress->ended()) return job.progress;
  job.place = &places_.prepare(prompt);
  job.place->is_busy = true;
  job.progress->cached_size = job.place->length;
  jobs_.splice(jobs_.end(), arrival);
  return job.progress;
}

void Scheduler::advance(double seconds) {
  if (!(seconds >= 0))
    fail(Error::Kind::argument, "seconds: expected 0 or more, found {}", seconds);
  const SoleUse use(busy_, "batch");
  const Stopwatch stopwatch;
  retire();
  while (!jobs_.empty()) {
    step();
    if (retire() || stopwatch.seconds() >= seconds) return;
  }
}

bool Scheduler::retire() {
  return 0 < jobs_.remove_if([&](const Job& job) {
    if (!job.progress->ended()) return false;
    places_.leave(*job.place);
    return true;
  });
}

// Prompts are read one after the other. Those that decode get a pass after each share of that.
void Scheduler::step() {
  Job* reader = nullptr;
  decoding_.clear();
  for (Job& job : jobs_) {
    if (job.place->unfed().size() == 1) {
      decoding_.push_back(&job);
    } else if (!reader) {
      reader = &job;
    }
  }
  const Sizes& sizes = model_->sizes;
  if (reader && decoding_.empty()) return read_prompt(*reader, sizes.chunks.back());
  if (reader && prompt_tokens_ < sizes.prompt_share)
    return read_prompt(*reader, sizes.prompt_share);
  decode();
  prompt_tokens_ = 0;
}

void Scheduler::read_prompt(Job& job, int64_t most) {
  Places::Place& place = *job.place;
  if (!job.has_begun) {
    // The prompts that came before it have been read by now.
    places_.catch_up(place);
    job.progress->cached_size = place.length;
    job.has_begun = true;
  }

  // The timeout is for all of a prompt's own passes, and ends only its generation.
  const std::optional<double>& timeout = model_->options.timeout;
  const Stopwatch stopwatch;
  const auto is_late = [&] {
    return timeout && job.prompt_seconds + stopwatch.seconds() > *timeout;
  };
  const int64_t before = place.length;
  try {
    feed(std::array{&job}, pass_.chunk_for(std::ssize(place.unfed()), before, most));
  } catch (const Error&) {
    if (!is_late()) throw;
  }
  if (place.length < place.prompt_size && is_late()) {
    const std::string message = fmt::format("the prompt passed its timeout of {} s", *timeout);
    job.progress->fail_with(std::make_exception_ptr(Error(Error::Kind::cancelled, message)));
  }
  job.prompt_seconds += stopwatch.seconds();
  prompt_tokens_ += place.length - before;
}

void Scheduler::decode() {
  // Logits come from a device as the first rows of their block.
  std::ranges::partition(decoding_, &Job::needs_logits);
  for (std::span<Job* const> rest = decoding_; !rest.empty();) {
    const auto some = rest.first(std::min(std::ssize(rest), pass_.most_parts()));
    feed(some, 1);
    rest = rest.subspan(some.size());
  }
}

void Scheduler::feed(std::span<Job* const> jobs, int64_t size) {
  parts_.clear();
  for (const Job* job : jobs) {
    const std::span<const int32_t> unfed = job->place->unfed();
    parts_.push_back({job->place->index, job->place->length,
                      unfed.first(std::min(size, std::ssize(unfed))), job->sampling()});
  }
  pass_.fill(parts_, size, Pass::Wanted::tokens);
  if (!run_for(jobs)) return;
  if (Places::Place& place = *jobs.front()->place; std::ssize(place.unfed()) > size) {
    place.length += size;
    return;
  }

  int64_t rows = 0;
  for (int64_t i = 0; i < std::ssize(jobs); ++i) {
    if (jobs[i]->needs_logits() || pass_.token(i) < 0) rows = i + 1;
  }
  const Logits logits = pass_.fetch_logits(rows);
  const int64_t vocabulary = model_->vocabulary;
  for (int64_t i = 0; i < std::ssize(jobs); ++i) {
    const Logits own = i < rows ? logits.subspan(i * vocabulary, vocabulary) : Logits();
    add_token(*jobs[i], own, pass_.token(i));
  }
}

void Scheduler::add_token(Job& job, Logits logits, int32_t drawn) {
  Places::Place& place = *job.place;
  place.length = std::ssize(place.tokens);
  if (job.progress->ended()) return;
  try {
    place.tokens.push_back(job.add_token(logits, drawn));
  } catch (...) {
    if (!std::current_exception()) throw;  // The thread itself is being ended.
    job.progress->fail_with(std::current_exception());
    // On a GPU a NaN may have reached the earlier tokens of its pass, so none is fit for reuse.
    if (!logits.empty() && likeliest(logits) < 0) place.length = 0;
  }
}

// A pass for one generation ends when that is cancelled.
bool Scheduler::run_for(std::span<Job* const> jobs) {
  const std::atomic<bool>* const cancel = jobs.size() == 1 ? &jobs[0]->progress->ended() : nullptr;
  const Watch watch(cancel);
  try {
    return pass_.run();
  } catch (const Error&) {
    if (cancel && *cancel) return false;
    throw;
  }
}

}  // namespace rabbet::language
