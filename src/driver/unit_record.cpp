#include "driver/unit_record.h"

#include "support/error.h"
#include "support/text.h"

namespace transom {
namespace {

constexpr const char* kKey = "transom.unit";

/// The version comes first.
std::string record_of(Unit unit) { return unit == Unit::neural_engine ? "1 neural_engine" : "1 gpu"; }

}  // namespace

void record_unit(std::optional<Unit> unit, Metadata& metadata) {
  metadata.erase(kKey);
  if (unit) metadata[kKey] = record_of(*unit);
}

std::optional<Unit> unit_in(const Metadata& metadata) {
  const auto found = metadata.find(kKey);
  if (found == metadata.end()) return std::nullopt;
  for (const Unit unit : {Unit::neural_engine, Unit::gpu}) {
    if (found->second == record_of(unit)) return unit;
  }
  fail("the model's {} is \"{}\", which this version does not know; upgrade Transom", kKey, printable(found->second));
}

}  // namespace transom
