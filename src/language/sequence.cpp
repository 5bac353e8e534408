#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "base/watch.h"
#include "language/model.h"
#include "language/sole_use.h"
#include "runtime/guarded.h"

namespace rabbet {

struct Sequence::Impl {
  explicit Impl(std::shared_ptr<const LanguageModel::Impl> shared)
      : model(std::move(shared)), chunk(model->feed, model->options.context) {}

  Tensor feed(std::span<const int32_t> ids, bool all_logits);
  // Runs the first of the ids, and gives their number: 0 if the memory limit wants a smaller chunk.
  int64_t feed_chunk(std::span<const int32_t> ids, int64_t position, bool all_logits,
                     float* logits);

  std::shared_ptr<const LanguageModel::Impl> model;
  Chunk chunk;
  // The caches' rows from here on mean nothing, so a feed may write them and then fail.
  std::atomic<int64_t> length = 0;
  std::atomic_flag busy;
  std::atomic<bool> cancelled = false;
};

Tensor Sequence::Impl::feed(std::span<const int32_t> ids, bool all_logits) {
  model->check_feed(ids, length);
  const int64_t tokens = std::ssize(ids), vocabulary = model->vocabulary;
  // The last chunk's padding has logits too. It is shorter than the tokens, and than a chunk.
  const int64_t rows = all_logits ? tokens + std::min(tokens, kChunkSizes.back()) : 1;
  const size_t bytes = count(Shape{rows, vocabulary}) * sizeof(float);
  const std::shared_ptr<std::byte> block = all_logits ? allocate(bytes) : allocate_on_heap(bytes);
  Tensor logits(DType::f32, all_logits ? Shape{tokens, vocabulary} : Shape{vocabulary}, block.get(),
                block);

  for (int64_t done = 0; done < tokens;) {
    float* const first_row = logits.as<float>().data() + (all_logits ? done * vocabulary : 0);
    done += feed_chunk(ids.subspan(done), length + done, all_logits, first_row);
    check_watch();
  }
  length += tokens;
  return logits;
}

int64_t Sequence::Impl::feed_chunk(std::span<const int32_t> ids, int64_t position, bool all_logits,
                                   float* logits) {
  const int64_t room = model->options.context - position;
  const int64_t size = chunk_size(std::ssize(ids), std::min(room, model->largest_chunk.load()));
  const int64_t taken = std::min(size, std::ssize(ids));
  chunk.fill(ids.first(taken), size, position, all_logits);
  try {
    chunk.run(model->feed, Tensor(DType::f32, {all_logits ? size : 1, model->vocabulary}, logits));
  } catch (const Error& error) {
    const std::optional<Error> too_low = model->limit_with_cache(error);
    if (!too_low || size == 1) throw too_low.value_or(error);
    model->largest_chunk = size - 1;
    return 0;
  }
  return taken;
}

Sequence LanguageModel::sequence() const {
  return Sequence(guarded([&] { return std::make_unique<Sequence::Impl>(impl_); }));
}

Sequence::Sequence(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Sequence::Sequence(Sequence&&) noexcept = default;
Sequence& Sequence::operator=(Sequence&&) noexcept = default;
Sequence::~Sequence() = default;

Tensor Sequence::feed(std::span<const int32_t> ids, bool all_logits) {
  return guarded([&] {
    const SoleUse use(impl_->busy, "sequence");
    impl_->cancelled = false;
    const Watch watch(&impl_->cancelled, impl_->model->options.timeout);
    return impl_->feed(ids, all_logits);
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
