#include "runtime/context.h"

#include "base/watch.h"
#include "report/summary.h"

namespace rabbet {
namespace {

std::vector<const Tensor*> addresses(std::span<const Tensor> tensors) {
  std::vector<const Tensor*> result;
  result.reserve(tensors.size());
  for (const Tensor& tensor : tensors) result.push_back(&tensor);
  return result;
}

}  // namespace

Runner::Runner(Compiler& compiler, PlanCache& cache, uint64_t seed)
    : compiler_(compiler),
      cache_(cache),
      ledger_(compiler, cache, {[this] { shed(); }, [this] { return weight_bytes(); }}),
      outermost_(compiler, cache, *this),
      random_(seed) {}

Runner::Accounting::Accounting(Runner& runner, bool measures) : runner_(runner) {
  if (measures || runner.compiler_.memory_limit() > 0) run_.emplace(runner.ledger_);
  runner.outermost_.ledger = run_ ? &runner.ledger_ : nullptr;
  runner.outermost_.measures = measures;
}

Runner::Accounting::~Accounting() {
  if (!run_ || runner_.outermost_.measures) return;
  runner_.outermost_.forget_path();
  for (Frame& frame : runner_.inner_) frame.forget_path();
}

void Runner::shed() {
  outermost_.shed(false);
  for (size_t i = 0; i < inner_.size(); ++i) inner_[i].shed(i >= depth_);
}

int64_t Runner::weight_bytes() const {
  std::vector<std::shared_ptr<const Segment>> all(outermost_.path().begin(),
                                                  outermost_.path().end());
  for (size_t i = 0; i < depth_; ++i)
    all.insert(all.end(), inner_[i].path().begin(), inner_[i].path().end());
  return summarize(all, compiler_).weight_bytes;
}

std::vector<Tensor> Runner::run(const Function& function, std::span<const Tensor> inputs) {
  check_watch();
  if (depth_ == inner_.size()) inner_.emplace_back(compiler_, cache_, *this);
  Frame& frame = inner_[depth_];
  frame.outer = depth_ == 0 ? &outermost_ : &inner_[depth_ - 1];
  frame.ledger = outermost_.ledger;
  ++depth_;
  const std::unique_ptr<size_t, void (*)(size_t*)> leave(&depth_, [](size_t* depth) { --*depth; });

  std::vector<Tensor> results;
  for (const Type& type : frame.start(function, addresses(inputs))) {
    results.emplace_back(type.dtype, type.shape);
  }
  frame.finish(addresses(results));
  return results;
}

// SplitMix64.
uint64_t Runner::random() {
  uint64_t bits = random_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace rabbet
