// The formats that this build reads. A file's format is known by its content.
#pragma once

#include "formats/source.h"

namespace rabbet {

// Opening succeeds even if some operators cannot run.
std::shared_ptr<const Source> open_source(const std::string& path, const SourceOptions& options);
// Copies the bytes, and has no access to files.
std::shared_ptr<const Source> open_source(std::span<const std::byte> bytes,
                                          const SourceOptions& options);

}  // namespace rabbet
