#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "base/watch.h"
#include "language/pass.h"
#include "language/sole_use.h"
#include "runtime/guarded.h"

namespace rabbet {

using language::Pass;

struct Sequence::Impl {
  explicit Impl(std::shared_ptr<const language::LoadedModel> shared)
      : model(std::move(shared)), pass(*model, 1) {}

  // Does `work` as one feed of the ids, which count only if it succeeds.
  template <class Work>
  auto feeding(std::span<const int32_t> ids, const Work& work) {
    return guarded([&] {
      const SoleUse use(busy, "sequence");
      cancelled = false;
      const Watch watch(&cancelled, model->options.timeout);
      model->check_feed(ids, length);
      auto result = work();
      length += std::ssize(ids);
      return result;
    });
  }
  Tensor new_logits(int64_t tokens, bool all_logits) const;
  // `logits` is null for `Wanted::tokens`.
  void run_chunks(std::span<const int32_t> ids, Pass::Wanted wanted, float* logits);

  std::shared_ptr<const language::LoadedModel> model;
  Pass pass;
  // The caches' rows from here on mean nothing, so a feed may write them and then fail.
  std::atomic<int64_t> length = 0;
  std::atomic_flag busy;
  std::atomic<bool> cancelled = false;
};

Tensor Sequence::Impl::new_logits(int64_t tokens, bool all_logits) const {
  const int64_t vocabulary = model->vocabulary;
  // The last chunk's padding has logits too.
  const int64_t rows =
      all_logits ? tokens + model->sizes.chunk_for(tokens, language::kMiddlingChunk) : 1;
  const size_t bytes = count(Shape{rows, vocabulary}) * sizeof(float);
  const std::shared_ptr<std::byte> block = all_logits ? allocate(bytes) : allocate_on_heap(bytes);
  return {DType::f32, all_logits ? Shape{tokens, vocabulary} : Shape{vocabulary}, block.get(),
          block};
}

void Sequence::Impl::run_chunks(std::span<const int32_t> ids, Pass::Wanted wanted, float* logits) {
  const bool all_logits = wanted == Pass::Wanted::all_logits;
  // The logits of a device's largest chunks would take gigabytes there.
  const int64_t most = all_logits ? language::kMiddlingChunk : model->sizes.chunks.back();
  const int64_t vocabulary = model->vocabulary;
  for (int64_t position = length; !ids.empty();) {
    const int64_t size = pass.chunk_for(std::ssize(ids), position, most);
    const int64_t taken = std::min(size, std::ssize(ids));
    pass.fill(std::array{Pass::Part{0, position, ids.first(taken)}}, size, wanted);
    const bool has_run =
        logits ? pass.run(Tensor(DType::f32, {all_logits ? size : 1, vocabulary}, logits))
               : pass.run();
    check_watch();
    if (!has_run) continue;
    ids = ids.subspan(taken);
    position += taken;
    if (all_logits) logits += taken * vocabulary;
  }
}

Sequence LanguageModel::sequence() const {
  return Sequence(guarded([&] { return std::make_unique<Sequence::Impl>(impl_); }));
}

Sequence::Sequence(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

Tensor Sequence::feed(std::span<const int32_t> ids, bool all_logits) {
  return impl_->feeding(ids, [&] {
    Tensor logits = impl_->new_logits(std::ssize(ids), all_logits);
    impl_->run_chunks(ids, all_logits ? Pass::Wanted::all_logits : Pass::Wanted::last_logits,
                      logits.as<float>().data());
    return logits;
  });
}

int32_t Sequence::predict(std::span<const int32_t> ids) {
  return impl_->feeding(ids, [&] {
    impl_->run_chunks(ids, Pass::Wanted::tokens, nullptr);
    Pass& pass = impl_->pass;
    return impl_->model->home.is_device() ? pass.token(0)
                                          : language::likeliest(pass.fetch_logits(1));
  });
}

void Sequence::truncate(int64_t length) {
  guarded([&] {
    const SoleUse use(impl_->busy, "sequence");
    if (length < 0 || length > size()) {
      fail(Error::Kind::argument, "cannot truncate a sequence of {} tokens to {}", size(), length);
    }
    impl_->length = length;
  });
}

int64_t Sequence::size() const noexcept { return impl_->length; }

void Sequence::cancel() noexcept { impl_->cancelled = true; }

}  // namespace rabbet
