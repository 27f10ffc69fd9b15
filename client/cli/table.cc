#include "client/cli/table.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/cli/console.h"

namespace kiln::cli {
namespace {

size_t CountCharacters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    on_right_.push_back(heading.starts_with('>'));
    if (on_right_.back()) heading.erase(0, 1);
  }
  Add(std::move(headings));
}

void Table::Add(std::vector<std::string> row) {
  for (std::string& cell : row) cell = OneLine(cell);
  row.resize(on_right_.size());
  rows_.push_back(std::move(row));
}

std::string Table::Format(size_t lines) const {
  const bool whole = omitted_ == 0 && size() <= lines;
  const auto shown = std::span(rows_).first(whole ? rows_.size() : std::min(rows_.size(), lines));
  std::vector<size_t> widths(on_right_.size());
  for (const auto& row : shown) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], CountCharacters(row[i]));
  }
  std::string text;
  for (const auto& row : shown) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - CountCharacters(row[i]), ' ');
      absl::StrAppend(&line, on_right_[i] ? padding + row[i] : row[i] + padding, "  ");
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  if (!whole) absl::StrAppend(&text, "and ", rows_.size() - shown.size() + omitted_, " more\n");
  return text;
}

}  // namespace kiln::cli
