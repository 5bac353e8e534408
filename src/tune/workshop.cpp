#include "tune/workshop.h"

#include "base/watch.h"
#include "ir/value_ops.h"

namespace rabbet::tune {
namespace {

class BinaryFunction : public Function {
 public:
  explicit BinaryFunction(Value (*formula)(Value, Value)) : formula_(formula) {}

  std::vector<Value> lower(Builder& /*builder*/, std::span<const Value> inputs) const override {
    return {formula_(inputs[0], inputs[1])};
  }
  uint64_t varying_axes(size_t /*input*/) const override { return 0; }

 private:
  Value (*formula_)(Value, Value);
};

}  // namespace

Workshop::Workshop(const QuantizeOptions& options)
    : options_(options),
      pool_(options.threads > 0 ? options.threads : available_threads()),
      compiler_(run_options()),
      runner_(compiler_, plans_, 0) {}

void Workshop::show(std::string_view stage, int64_t done, int64_t total) const {
  check_watch();
  if (options_.progress) options_.progress(stage, done, total);
}

void Workshop::in_parallel(int64_t tasks, const std::function<void(int64_t)>& work) {
  ThreadPool::Lease(pool_).run(tasks, pool_.threads(), [&](ThreadPool::Turn turn) {
    check_watch();
    work(turn.task);
  });
}

Tensor Workshop::product(const Tensor& a, const Tensor& b) {
  static const BinaryFunction kProduct(
      [](Value x, Value y) { return matmul(x, move_axis(y, 1, 2)); });
  return runner_.run_into_new(kProduct, std::array{&a, &b})[0];
}

Tensor Workshop::add_squares(const Tensor& sums, const Tensor& x) {
  static const BinaryFunction kSquares(
      [](Value total, Value rows) { return matmul(move_axis(rows, 1, 2), rows) + total; });
  return runner_.run_into_new(kSquares, std::array{&sums, &x})[0];
}

}  // namespace rabbet::tune
