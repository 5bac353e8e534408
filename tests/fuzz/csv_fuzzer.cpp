// The packer's table, which must be placed with no overlap, and a model's, which keeps its rows.
#include <rabbet/tensor.hpp>

#include "io/buffer_csv.h"
#include "io/csv.h"
#include "io/table_input.h"
#include "io/table_output.h"
#include "plan/packer/problem.h"

using namespace rabbet;

namespace {

void read_and_write(std::string_view text, const std::vector<TensorInfo>& inputs) {
  cli::Notes notes;
  try {
    const cli::Table table = cli::read_table("table", text, inputs, {}, notes);
    const std::string written = cli::write_table(table.tensors, inputs, table.rows, ',', notes);
    int64_t lines = 0;
    for (cli::CsvRecords records("written", written, ','); records.next(/*trying=*/true);) ++lines;
    if (lines != 1 + table.rows) std::abort();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a clear error is a good end.
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::vector<Dimension> column{{-1}, {1}}, matrix{{-1}, {-1}};
  read_and_write(
      {data, size},
      {{"id", DType::string, column}, {"lower", DType::i8, column}, {"size", DType::f32, column}});
  read_and_write({data, size}, {{"x", size % 2 == 0 ? DType::string : DType::f64, matrix}});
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
