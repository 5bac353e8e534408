#include "base/error.h"

namespace rabbet {

void throw_error(Error::Kind kind, fmt::string_view text, fmt::format_args args) {
  throw Error(kind, fmt::vformat(text, args));
}

}  // namespace rabbet
