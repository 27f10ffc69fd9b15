#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

// Rows of text in columns.
class Table {
 public:
  // A heading that starts with `>` is that of a column that is aligned on the right.
  explicit Table(std::vector<std::string> headings);

  void Add(std::vector<std::string> row);
  size_t size() const { return rows_.size() - 1; }
  // Rows that there are, but that are not at hand.
  void set_omitted(uint64_t rows) { omitted_ = rows; }

  // The headings and then at most `lines` lines, of which the last tells of any rows left out.
  std::string Format(size_t lines = SIZE_MAX) const;

 private:
  std::vector<bool> on_right_;
  // The first is the headings.
  std::vector<std::vector<std::string>> rows_;
  uint64_t omitted_ = 0;
};

}  // namespace kiln::cli
