// The pieces of a page. All text is escaped, other than what is called `html`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom::html {

using Row = std::vector<std::string>;
using Rows = std::vector<Row>;

std::string escaped(std::string_view text);
/// Up to the heading.
std::string start(std::string_view title);
std::string paragraph(std::string_view text);
std::string note(std::string_view text);
std::string section(std::string_view title, std::string_view html);
std::string table(const Row& headings, const Rows& rows, std::string_view if_empty = "None.");
/// Closed until the reader opens it.
std::string folded(std::string_view title, std::string_view remark, std::string_view html);

}  // namespace transom::html
