#include "base/error.h"

namespace rabbet {

// This puts the vtable here, in the one source that is compiled with type information.
Error::~Error() = default;

void throw_error(Error::Kind kind, fmt::string_view text, fmt::format_args args) {
  throw Error(kind, fmt::vformat(text, args));
}

}  // namespace rabbet
