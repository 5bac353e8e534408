// The packer's table: what is read must be placed with no overlap.
#include <rabbet/tensor.hpp>

#include "io/buffer_csv.h"
#include "plan/packer/problem.h"

using namespace rabbet;

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    cli::BufferTable table = cli::read_buffers("table", {data, size});
    const packing::Problem problem(table.buffers);
    const packing::WorkLimit limit{.work = 20'000};
    packing::Placement best = place_greedily(problem, problem.lower_bound(), limit);
    if (best.height > problem.lower_bound()) search(problem, best.height - 1, limit, best);
    for (size_t i = 0; i < table.buffers.size(); ++i) {
      Buffer& a = table.buffers[i];
      a.offset = best.offsets[i];
      for (const Buffer& b : std::span(table.buffers).first(i)) {
        const bool together = a.first <= b.last && b.first <= a.last;
        if (together &&
            std::max(a.offset, b.offset) < std::min(a.offset + a.size, b.offset + b.size))
          std::abort();
      }
    }
    cli::write_buffers(table);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a clear error is a good end.
  }
  return 0;
}
