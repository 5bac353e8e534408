// An nnpackage: TFLite or circle models and a manifest, in a folder or a zip archive.
#pragma once

#include "formats/source.h"

namespace rabbet {

std::shared_ptr<const Source> open_package_folder(const std::string& path,
                                                  const SourceOptions& options);
std::shared_ptr<const Source> open_package_zip(const File& archive, const SourceOptions& options);

}  // namespace rabbet
