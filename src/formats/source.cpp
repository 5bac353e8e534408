#include "formats/source.h"

#include "base/error.h"
#include "formats/tuning.h"
#include "formats/writer.h"

namespace rabbet {

std::shared_ptr<const Source> Source::entered_by(std::string_view signature) const {
  fail(Error::Kind::argument, "the model has no signature '{}'", signature);
}

std::unique_ptr<Writer> Source::writer() const { return nullptr; }

std::unique_ptr<Tuning> Source::tuning() const { return nullptr; }

}  // namespace rabbet
