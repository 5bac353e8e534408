// Batch and Generation, the handles to a scheduler and to one of its texts.
#include "language/scheduler.h"
#include "language/sole_use.h"
#include "runtime/guarded.h"

namespace rabbet {

struct Batch::Impl : language::Scheduler {
  using Scheduler::Scheduler;
};

struct Generation::Impl {
  ~Impl() {
    if (progress) progress->cancel();
  }

  std::optional<std::string> next();

  std::shared_ptr<language::Progress> progress;
  std::shared_ptr<language::Scheduler> scheduler;  // Its memory may go when the text ends.
  std::atomic_flag busy;
};

std::optional<std::string> Generation::Impl::next() {
  while (true) {
    const bool has_ended = progress->ended();
    if (has_ended) scheduler.reset();
    if (std::string piece = progress->take(); !piece.empty()) return piece;
    if (has_ended) return std::nullopt;
    scheduler->advance(0);
  }
}

Batch LanguageModel::batch(int64_t size) const {
  return Batch(guarded([&] { return std::make_shared<Batch::Impl>(impl_, size); }));
}

Generation LanguageModel::generate(std::span<const int32_t> prompt,
                                   const GenerateOptions& options) const {
  return batch(1).generate(prompt, options);
}

Generation LanguageModel::generate(std::string_view prompt, const GenerateOptions& options) const {
  return batch(1).generate(prompt, options);
}

Batch::Batch(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

int64_t Batch::size() const noexcept { return impl_->size(); }

int64_t Batch::free() const noexcept { return impl_->free(); }

Generation Batch::generate(std::span<const int32_t> prompt, const GenerateOptions& options) {
  return Generation(guarded([&] {
    auto generation = std::make_unique<Generation::Impl>();
    generation->progress = impl_->admit(prompt, options);
    if (!generation->progress->ended()) generation->scheduler = impl_;
    return generation;
  }));
}

Generation Batch::generate(std::string_view prompt, const GenerateOptions& options) {
  return guarded([&] {
    return generate(impl_->model().tokenizer().encode_prompt(prompt, options.special), options);
  });
}

void Batch::advance(double seconds) {
  guarded([&] { impl_->advance(seconds); });
}

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::optional<std::string> Generation::next() {
  return guarded([&] {
    const SoleUse use(impl_->busy, "generation");
    return impl_->next();
  });
}

std::string Generation::take() {
  return guarded([&] { return impl_->progress->take(); });
}

Generation::StopReason Generation::stop_reason() const noexcept {
  return impl_->progress->stop_reason();
}

int64_t Generation::prompt_size() const noexcept { return impl_->progress->prompt_size; }

int64_t Generation::cached_size() const noexcept { return impl_->progress->cached_size; }

std::vector<int32_t> Generation::tokens() const {
  return guarded([&] { return impl_->progress->tokens(); });
}

std::vector<TokenLogprobs> Generation::logprobs(int64_t start) const {
  return guarded([&] { return impl_->progress->logprobs(start); });
}

void Generation::cancel() noexcept { impl_->progress->cancel(); }

std::string_view name_of(Generation::StopReason reason) {
  switch (reason) {
    case Generation::StopReason::none:
      return "none";
    case Generation::StopReason::max_tokens:
      return "max_tokens";
    case Generation::StopReason::stop_token:
      return "stop_token";
    case Generation::StopReason::stop_string:
      return "stop_string";
  }
  __builtin_unreachable();
}

}  // namespace rabbet
