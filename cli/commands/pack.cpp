#include <algorithm>

#include "commands/commands.h"
#include "io/buffer_csv.h"
#include "io/messages.h"
#include "io/read.h"
#include "io/write.h"
#include "plan/packer/problem.h"

namespace rabbet::cli {
namespace {

using Clock = packing::WorkLimit::Clock;

Clock::time_point after(double seconds) {
  constexpr double kForever = 1e9;  // The clock's own range is not much longer.
  const std::chrono::duration<double> wait(std::min(seconds, kForever));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
}

packing::Placement place_within(const packing::Problem& problem, int64_t capacity, double seconds) {
  if (problem.lower_bound() > capacity) {
    stop("no placement fits in {} bytes: {} are live at once", capacity, problem.lower_bound());
  }
  const Clock::time_point deadline = after(seconds);
  constexpr int64_t kGreedyWork = 1'000'000;  // A few milliseconds; the search gets the rest.
  packing::Placement best =
      place_greedily(problem, capacity, {.work = kGreedyWork, .deadline = deadline});
  if (best.height <= capacity) return best;
  const packing::Outcome outcome = search(problem, capacity, {.deadline = deadline}, best);
  if (outcome == packing::Outcome::found) return best;
  if (outcome == packing::Outcome::impossible) {
    stop("no placement fits in {} bytes: the search ruled out every one; {} would do", capacity,
         best.height);
  }
  stop("found no placement within {} bytes in {} s; raise --timeout, or --capacity to {}", capacity,
       seconds, best.height);
}

}  // namespace

void pack(const Arguments& arguments) {
  if (arguments.output.empty()) throw UsageError("pack needs -o OUT.csv");
  check_output(arguments.output, {&arguments.buffers, 1});
  check_format(arguments.output, ".csv .tsv .txt");
  BufferTable table = read_buffers(arguments.buffers, read_text(arguments.buffers));
  const packing::Problem problem(table.buffers);
  const packing::Placement placement =
      arguments.capacity
          ? place_within(problem, *arguments.capacity, arguments.timeout.value_or(kSecondsToFit))
          : place_lowest(problem, after(arguments.timeout.value_or(kSecondsToShrink)));
  for (size_t i = 0; Buffer& buffer : table.buffers) buffer.offset = placement.offsets[i++];
  write_file(arguments.output,
             write_buffers(table, format_of(arguments.output) == ".tsv" ? '\t' : ','));
  fmt::print(is_standard_output(arguments.output) ? stderr : stdout,
             "{} buffers in {} bytes; the lower bound is {}\n", table.buffers.size(),
             placement.height, problem.lower_bound());
}

}  // namespace rabbet::cli
