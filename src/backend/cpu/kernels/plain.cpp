// Any stage that no family supports, on the plain evaluator.
#include <unordered_map>

#include "backend/cpu/families.h"
#include "backend/reference/reference.h"
#include "plan/stage.h"

namespace rabbet::cpu {
namespace {

class PlainKernel : public Kernel {
 public:
  explicit PlainKernel(const Site& site) : plan_(site.plan), stage_(site.stage) {
    for_each_value(stage_, [&](ValueId id) { operands_[id] = site.operand(id); });
    plain = true;
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t) const override {
    evaluate(plan_, stage_, *worker.host,
             [&](ValueId id) { return operands_.at(id).data(worker); });
  }

 private:
  const Plan& plan_;
  const Stage& stage_;
  std::unordered_map<ValueId, Operand> operands_;
};

}  // namespace

std::unique_ptr<Kernel> make_plain(const Site& site) { return std::make_unique<PlainKernel>(site); }

}  // namespace rabbet::cpu
