#include "runtime/ledger.h"

#include <algorithm>

#include "base/error.h"

namespace rabbet {
namespace {

// For the plans themselves, and for the slices and small tensors that making one takes.
constexpr int64_t kAllowance = 2 << 20;
// A copy keeps its graph, its small tensors, and the pages that large ones share with those.
constexpr int64_t kCopyShare = 32;

}  // namespace

Ledger::Ledger(const Compiler& compiler, PlanCache& cache, Owner owner)
    : compiler_(compiler),
      cache_(cache),
      owner_(std::move(owner)),
      limit_(compiler.memory_limit()) {}

Ledger::Open::Open(Ledger& ledger) : ledger_(ledger), scope_(ledger.running()) {
  ledger.limit_ = ledger.compiler_.memory_limit();
  ledger.idle_copy_bytes_.reset();
  ledger.run_start_ = ledger.limit_ > 0 ? ledger.cache_.tick() : 0;
  ++ledger.cache_.runs;
}

Ledger::Open::~Open() { --ledger_.cache_.runs; }

Charge Ledger::Account::take(Use use, int64_t bytes) {
  const bool planning = this == &ledger.planning_;
  if (planning) ledger.idle_copy_bytes_.reset();
  if (ledger.limit_ > 0) ledger.make_room(bytes, planning);
  Charge taken(use == Use::weight ? ledger.cache_.weight_bytes : tensors, bytes);
  ledger.peak_ = std::max(ledger.peak_, ledger.run_bytes());
  return taken;
}

// While weights are packed, a copy shrinks as they grow, so it counts only afterwards.
void Ledger::make_room(int64_t bytes, bool planning) {
  const auto own = [&] {
    return bytes + compiler_.state_bytes() + run_bytes() +
           (planning ? planning_.tensors->load() : idle_copy_bytes());
  };
  const int64_t most = limit_ + std::min(planning ? kAllowance : 0, Options::kNoLimit - limit_);
  const auto is_over = [&] { return own() + *cache_.weight_bytes > most; };
  const auto is_crowded = [&] {
    const int64_t plans = cache_.plan_bytes() + (planning ? 0 : planning_.tensors->load());
    return own() + *cache_.weight_bytes + plans - kAllowance > limit_;
  };
  if (is_over()) owner_.shed();
  while ((is_over() || is_crowded()) && cache_.drop_oldest(run_start_)) {
  }
  while (is_over() && cache_.drop_oldest(Options::kNoLimit)) {
  }
  if (!is_over()) return;
  // What only other contexts' runs hold is theirs.
  const int64_t needed =
      own() + (cache_.runs > 1 ? owner_.weight_bytes() : cache_.weight_bytes->load());
  if (needed <= most) return;
  fail(Error::Kind::limit,
       "the memory limit of {} bytes is too low: the least that would do is {} bytes or more",
       limit_, needed);
}

int64_t Ledger::idle_copy_bytes() {
  if (idle_copy_bytes_) return *idle_copy_bytes_;
  int64_t bytes = -kAllowance;
  for (const auto& file : compiler_.files())
    bytes += std::max<int64_t>(file->idle_bytes() - std::ssize(file->bytes()) / kCopyShare, 0);
  return idle_copy_bytes_.emplace(std::max<int64_t>(bytes, 0));
}

}  // namespace rabbet
