#include "commands/epochs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace rabbet::cli {
namespace {

// std::shuffle's order may change with the standard library.
std::vector<int64_t> shuffled(std::vector<int64_t> items, uint64_t seed, uint64_t round) {
  std::seed_seq words{seed, seed >> 32, round};
  std::mt19937_64 random(words);
  for (size_t left = items.size(); left > 1; --left)
    std::swap(items[left - 1], items[random() % left]);
  return items;
}

}  // namespace

Epochs::Epochs(const Dataset& data, double held_out_share, int64_t batch, int64_t unit,
               uint64_t seed)
    : data_(data), batch_(batch), unit_(unit), seed_(seed) {
  const int64_t count = std::llround(held_out_share * static_cast<double>(data.size));
  hold_out(held_out_share > 0 ? std::max<int64_t>(1, count) : 0);
  if (steps_each() == 0) {
    stop("the model takes {} example(s) at a time, but there are {} to train on", unit,
         training_size());
  }
}

// Takes evenly spaced examples from a list that is sorted by class, so that each class gives its
// share. None gives its last.
void Epochs::hold_out(int64_t count) {
  std::vector<int64_t> all(data_.size);
  std::iota(all.begin(), all.end(), 0);
  std::map<int64_t, std::vector<int64_t>> by_class;
  for (const int64_t index : shuffled(all, seed_, 0))
    by_class[data_.labels.empty() ? 0 : data_.labels[index]].push_back(index);
  int64_t seen = 0;
  for (const auto& [label, members] : by_class) {
    const int64_t before = seen * count / data_.size;
    seen += std::ssize(members);
    const int64_t taken = std::min(seen * count / data_.size - before, std::ssize(members) - 1);
    held_out_.insert(held_out_.end(), members.begin(), members.begin() + taken);
    training_.insert(training_.end(), members.begin() + taken, members.end());
  }
  held_out_.resize(usable(held_out_));
}

int64_t Epochs::usable(std::span<const int64_t> examples) const {
  return std::ssize(examples) - (data_.loss == "mse" ? std::ssize(examples) % unit_ : 0);
}

int64_t Epochs::batches_in(std::span<const int64_t> examples) const {
  return (usable(examples) + batch_ - 1) / batch_;
}

Examples Epochs::batch_of(std::span<const int64_t> examples, int64_t index) const {
  const int64_t first = index * batch_;
  return gather(data_, examples.subspan(first, std::min(batch_, usable(examples) - first)), unit_);
}

Examples Epochs::training_batch(int64_t step) {
  if (const int64_t epoch = step / steps_each(); epoch != epoch_) {
    order_ = shuffled(training_, seed_, epoch + 1);
    epoch_ = epoch;
  }
  return batch_of(order_, step % steps_each());
}

}  // namespace rabbet::cli
