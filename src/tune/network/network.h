// A model whose file holds a graph, as a subject.
#pragma once

#include "formats/writer.h"
#include "tune/subject.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// Samples are kept on the disk, in `folder`.
std::unique_ptr<Subject> open_network(Workshop& workshop, std::shared_ptr<const Source> source,
                                      std::unique_ptr<Writer> writer, const std::string& folder);

}  // namespace rabbet::tune
