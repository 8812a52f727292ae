#include <csv.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include "certify/records.h"
#include "certify/text.h"

namespace kvkeep {
namespace {

struct Row {
  int line;  // Where it ends.
  std::vector<std::string> cells;
};

// The rows that aren't blank, up to any fault.
struct Table {
  std::vector<Row> rows;
  Status status;
  Row next{1};
};

void end_cell(void* bytes, size_t size, void* state) {
  static_cast<Table*>(state)->next.cells.emplace_back(
      trimmed({static_cast<const char*>(bytes), size}));
}

void end_row(int /*terminator*/, void* state) {
  Table& table = *static_cast<Table*>(state);
  if (!std::ranges::all_of(table.next.cells, &std::string::empty)) table.rows.push_back(table.next);
  table.next.cells.clear();
}

bool ends_line(char character) { return character == '\n' || character == '\r'; }

Table split_table(std::string_view text, char delimiter) {
  csv_parser parser;
  csv_init(&parser, CSV_STRICT_FINI | CSV_STRICT);
  csv_set_delim(&parser, delimiter);
  Table table;
  bool sound = true;
  for (table.next.line = 0; sound && !text.empty();) {
    ++table.next.line;
    size_t length = std::find_if(text.begin(), text.end() - 1, ends_line) - text.begin() + 1;
    if (text.substr(length - 1).starts_with("\r\n")) ++length;
    sound = csv_parse(&parser, text.data(), length, end_cell, end_row, &table) == length;
    text.remove_prefix(length);
  }
  if (!sound || csv_fini(&parser, end_cell, end_row, &table) != 0) {
    table.status = fail(ErrorCode::kInvalid, "line {}: a quotation mark is stray or never closed",
                        table.next.line);
  }
  csv_free(&parser);
  return table;
}

Result<Field> name_cells(const Row& header, Row row) {
  Field record{Field::Kind::kObject, row.line};
  record.children.reserve(header.cells.size());
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (i < header.cells.size()) {
      record.children.push_back(
          {Field::Kind::kText, row.line, header.cells[i], std::move(row.cells[i])});
    } else if (!row.cells[i].empty()) {
      return fail(ErrorCode::kInvalid, "line {}: {} cells under a header of {}", row.line,
                  row.cells.size(), header.cells.size());
    }
  }
  // A short row still shows every column, so that one with no value at all isn't overlooked.
  for (size_t i = row.cells.size(); i < header.cells.size(); ++i) {
    record.children.push_back({Field::Kind::kNull, row.line, header.cells[i]});
  }
  return record;
}

Status check_titles(std::span<const Row> titles, const Row& header) {
  for (const Row& row : titles) {
    if (std::ssize(row.cells) - std::ranges::count_if(row.cells, &std::string::empty) > 1) {
      return fail(ErrorCode::kInvalid, "line {}: a row of data stands above the header on line {}",
                  row.line, header.line);
    }
  }
  return {};
}

Result<std::vector<Field>> to_records(Row& header, std::span<Row> rows) {
  std::set<std::string> names;
  for (std::string& name : header.cells) {
    name = plain_name(name);
    if (!name.empty() && !names.insert(name).second) {
      return Field{.line = header.line, .name = name}.wrong("is there twice");
    }
  }
  std::vector<Field> records;
  records.reserve(rows.size());
  for (Row& row : rows) {
    KV_ASSIGN(records.emplace_back(), name_cells(header, std::move(row)));
  }
  return records;
}

}  // namespace

Result<std::vector<Field>> parse_csv_records(std::string_view text, Names header_names) {
  const auto is_header = [&](const Row& row) {
    return std::ranges::any_of(row.cells, [&](const std::string& cell) {
      return std::ranges::count(header_names, plain_name(cell)) != 0;
    });
  };
  // Under a wrong delimiter, a word in a question can pass for a header, but only a later one.
  Table table;
  std::optional<size_t> header;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    Table tried = split_table(text, delimiter);
    const auto found = std::ranges::find_if(tried.rows, is_header);
    if (found == tried.rows.end() || (header && found->line >= table.rows[*header].line)) continue;
    header = found - tried.rows.begin();
    table = std::move(tried);
    if (*header == 0) break;
  }
  if (header) {
    KV_TRY(table.status);
    const std::span rows(table.rows);
    KV_TRY(check_titles(rows.first(*header), rows[*header]));
    return to_records(rows[*header], rows.subspan(*header + 1));
  }
  return fail(ErrorCode::kInvalid,
              "it doesn't start with {{ or [, as JSON does, and has no CSV column \"{}\"",
              fmt::join(header_names, "\" or \""));
}

}  // namespace kvkeep
