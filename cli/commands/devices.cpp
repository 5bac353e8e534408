#include "commands/commands.h"
#include "commands/report.h"
#include "io/messages.h"

namespace rabbet::cli {

void devices(const Arguments& arguments) {
  const std::string report = rabbet::devices();
  if (arguments.json) return fmt::print("{}\n", report);
  for (const Report& device : Report::parse(report)) {
    fmt::print("{:<10} {}\n", text_of(device.at("backend")), text_of(device.at("name")));
  }
}

}  // namespace rabbet::cli
