#pragma once

#include <initializer_list>
#include <map>
#include <span>

#include "ir/graph.h"
#include "support/text.h"

namespace transom {

/// How the ops, or layers, with these names are read. The names are separated by spaces.
template <class Call>
class NamedReader {
 public:
  constexpr NamedReader(std::string_view names, Value (*read)(Call&)) : names_(names), read_one_(read) {}
  constexpr NamedReader(std::string_view names, Values (*read)(Call&)) : names_(names), read_several_(read) {}

  std::string_view names() const { return names_; }
  Values operator()(Call& call) const { return read_one_ != nullptr ? Values{read_one_(call)} : read_several_(call); }

 private:
  std::string_view names_;
  Value (*read_one_)(Call&) = nullptr;
  Values (*read_several_)(Call&) = nullptr;
};

template <class Call>
using ReaderFamily = std::span<const NamedReader<Call>>;

template <class Call>
std::map<std::string_view, NamedReader<Call>> index_by_name(std::initializer_list<ReaderFamily<Call>> families) {
  std::map<std::string_view, NamedReader<Call>> table;
  for (const ReaderFamily<Call> family : families) {
    for (const NamedReader<Call>& reader : family) {
      for (const std::string_view name : split(reader.names(), " ")) table.emplace(name, reader);
    }
  }
  return table;
}

}  // namespace transom
