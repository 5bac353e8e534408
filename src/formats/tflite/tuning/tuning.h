#pragma once

#include "formats/tflite/model.h"

namespace rabbet::tflite {

// Enters a model in the way of the source that is tuned.
using Enter = std::function<std::shared_ptr<const Source>(std::shared_ptr<const ModelDef>)>;

std::unique_ptr<Tuning> make_tuning(std::shared_ptr<const ModelDef> model, size_t entry,
                                    Enter enter);

}  // namespace rabbet::tflite
