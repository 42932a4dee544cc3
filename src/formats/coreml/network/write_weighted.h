#pragma once

#include "export/emit_table.h"
#include "formats/coreml/network/emitter.h"

namespace transom::coreml::nn {

/// For products, convolutions, pooling, resizing, norms and recurrent layers.
const EmitTable<Emitter>& weighted_table();

/// The padding of the height and the width, as the field `paddingAmounts`.
Record borders(const Ints& before, const Ints& after);

inline Support since_ios14(int version) { return Support::only_if(version >= kIos14, "it needs iOS 14"); }

}  // namespace transom::coreml::nn
