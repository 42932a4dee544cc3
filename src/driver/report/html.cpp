#include "driver/report/html.h"

#include "support/error.h"
#include "support/text.h"

namespace transom::html {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; --good: #1a7f37; --bad: #cf222e; --bar: #3b7dd8; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin: 2rem 0 .5rem; font-size: 1.2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid var(--line); }
th, td:first-child { white-space: nowrap; }
details { border-bottom: 1px solid var(--line); padding: .3rem 0; } details table { margin: .3rem 0 .5rem; font-size: .9em; }
summary { cursor: pointer; } summary span { opacity: .7; }
.note { border-left: 3px solid #d4a72c; padding-left: .7rem; }
.passed { color: var(--good); } .failed { color: var(--bad); }
svg { width: 100%; font-size: 11px; fill: currentColor; }
line { stroke: var(--line); } line.limit { stroke: var(--bad); stroke-dasharray: 4; }
rect { fill: var(--bar); } rect.over { fill: var(--bad); } rect:hover { opacity: .6; }
circle { fill: var(--bar); opacity: .7; } circle.tried { opacity: .2; } polyline { fill: none; stroke: var(--line); }
</style>
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string html = printable(text);
  for (const auto& [from, to] : {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    html = replace_all(html, from, to);
  return html;
}

std::string paragraph(std::string_view text) { return fmt::format("<p>{}</p>\n", escaped(text)); }

std::string section(std::string_view title, std::string_view html) {
  return fmt::format("<h2>{}</h2>\n{}", title, html);
}

std::string table(const Row& headings, const Rows& rows, std::string_view if_empty) {
  if (rows.empty()) return paragraph(if_empty);
  const auto line = [](const Row& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    return html + "</tr>\n";
  };
  std::string html = "<table>\n" + line(headings, "th");
  for (const Row& row : rows) html += line(row, "td");
  return html + "</table>\n";
}

std::string note(std::string_view text) { return fmt::format("<p class=\"note\">{}</p>\n", escaped(text)); }

std::string folded(std::string_view title, std::string_view remark, std::string_view html) {
  return fmt::format("<details><summary>{} <span>{}</span></summary>\n{}</details>\n", escaped(title), escaped(remark),
                     html);
}

std::string start(std::string_view title) {
  return fmt::format("{0}<title>{1}</title>\n<h1>{1}</h1>\n", kHead, escaped(title));
}

}  // namespace transom::html
