#pragma once

#include <optional>

#include "ir/program.h"

namespace transom {

enum class SizeChoice : uint8_t {
  usual,  ///< as near to the defaults as the guards allow
  smallest,
  awkward,  ///< odd where the guards allow, and unlike the defaults and each other
};

/// Values for all input symbols that meet the graph's guards and `further` ones, keeping those in `given`.
/// Nothing if none are found.
std::optional<Bindings> choose_sizes(const Program& program, SizeChoice choice,
                                     const std::vector<Condition>& further = {}, const Bindings& given = {});

/// The same, as near to `aim` as the guards allow, whether or not a program has enumerated sizes.
std::optional<Bindings> choose_sizes_near(const Graph& graph, const Bindings& aim, std::vector<Condition> further = {});

/// The sizes that some of the inputs fix. It is an error if the program does not take them.
Bindings sizes_of_samples(const Program& program, const std::vector<std::optional<Tensor>>& samples);

/// Like `choose_sizes`, as if the graph had no guards.
std::optional<Bindings> choose_unguarded_sizes(const Program& program, SizeChoice choice);

/// What must hold of the sizes of `source`'s inputs for `other` to take them too.
std::vector<Condition> conditions_to_fit(const Graph& source, const Graph& other);

}  // namespace transom
