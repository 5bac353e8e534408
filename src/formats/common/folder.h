// The files that a model names, which must lie with it.
#pragma once

#include <string>

namespace rabbet {

// The real path of `location`, which is relative to `folder`. The model's file, `anchor`, may be a
// symbolic link, as in the Hugging Face cache, so the folder that it really lies in counts too.
// Fails, naming `what`, if the path or its links lead anywhere else.
std::string file_under(const std::string& folder, const std::string& anchor,
                       const std::string& location, std::string_view what);

}  // namespace rabbet
