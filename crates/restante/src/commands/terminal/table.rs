//! Tables that fit the terminal. In a pipe each row is one whole line.

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Row, presets};

use super::{bold, say, text};

/// A column that is no wider than this is never cut or wrapped.
const NARROW: u16 = 14;

pub struct Table {
    table: comfy_table::Table,
    cuts: bool,
}

impl Table {
    /// A long cell is wrapped. The first column stays whole, since it is what the next command will need.
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_truncation_indicator("…").set_header(headings);
        table.set_content_arrangement(ContentArrangement::Dynamic);
        Self { table, cuts: false }
    }

    /// Cuts a long cell short instead, for a list that is read by scanning it.
    pub fn one_line_a_row(self) -> Self {
        Self { cuts: true, ..self }
    }

    /// The cells may hold any text.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut row = Row::from(cells.into_iter().map(|cell| text::line(cell.as_ref()).into_owned()));
        if self.cuts {
            row.max_height(1);
        }
        self.table.add_row(row);
    }

    pub fn print(mut self) {
        for (index, width) in self.table.column_max_content_widths().into_iter().enumerate() {
            let is_number = |cell: String| cell.chars().all(|letter| letter.is_ascii_digit() || ",-".contains(letter));
            let has_numbers = self.table.column_cells_iter(index).flatten().all(|cell| is_number(cell.content()));
            let Some(column) = self.table.column_mut(index) else { continue };
            column.set_padding((0, 2));
            if index == 0 || width <= NARROW {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
            if index > 0 && has_numbers {
                column.set_cell_alignment(CellAlignment::Right);
            }
            if self.cuts {
                // Or a cell would be cut at its last space that fits.
                column.set_delimiter('\0');
            }
        }
        let lines = self.table.trim_fmt();
        let (headings, rows) = lines.split_once('\n').unwrap_or((&lines, ""));
        say!("{}", format!("{}\n{rows}", bold(headings)).trim_end());
    }
}
