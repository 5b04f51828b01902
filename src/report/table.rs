//! Tables that fit 100 columns with nothing cut off.
//!
//! A row has cells and details. Details that do not fit beside the cells go below them. If the
//! cells alone are too wide, whole columns become details, or one line below the table if they
//! are the same in every row.

use textwrap::core::display_width;

use super::printable;

const WIDTH: usize = 100;
/// One long cell should not push every row off the screen.
const WIDEST_COLUMN: usize = 40;
const GAP: &str = "  ";
const INDENT: &str = "    ";
/// A cell with nothing to show.
pub const BLANK: &str = "-";

pub struct Table {
    /// The first has the headings.
    rows: Vec<Row>,
    /// The details that every row has.
    common: Vec<String>,
}

struct Row {
    cells: Vec<String>,
    details: Vec<String>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![Row { cells: headings.iter().map(printable).collect(), details: Vec::new() }],
            common: Vec::new(),
        }
    }

    /// Cells that are missing at the end are blank.
    pub fn push(&mut self, cells: &[String], details: &[String]) {
        let mut cells: Vec<_> = cells.iter().map(printable).collect();
        cells.resize(self.rows[0].cells.len(), BLANK.into());
        self.rows.push(Row { cells, details: details.iter().map(printable).collect() });
    }

    /// `movable` has the headings of the columns that may become details, the first to go first.
    pub fn render(mut self, movable: &[&str]) -> String {
        for heading in movable {
            if total(&self.widths()) > WIDTH {
                self.move_to_details(heading);
            }
        }
        let widths = self.widths();
        let common = (!self.common.is_empty()).then(|| format!("In every row: {}", self.common.join(", ")));
        let lines = self.rows.iter().flat_map(|row| row.lines(&widths)).chain(common);
        lines.map(|line| format!("{}\n", line.trim_end())).collect()
    }

    fn widths(&self) -> Vec<usize> {
        let width = |column: usize| self.rows.iter().map(|row| display_width(&row.cells[column])).max().unwrap_or(0);
        (0..self.rows[0].cells.len()).map(|column| width(column).min(WIDEST_COLUMN)).collect()
    }

    fn move_to_details(&mut self, heading: &str) {
        let Some(column) = self.rows[0].cells.iter().position(|cell| cell == heading) else { return };
        self.rows[0].cells.remove(column);
        let cells: Vec<_> = self.rows[1..].iter_mut().map(|row| row.cells.remove(column)).collect();
        let detail = |cell| format!("{} {cell}", heading.to_lowercase());
        match &cells[..] {
            [first, _, ..] if cells.iter().all(|cell| cell == first) => self.common.push(detail(first)),
            _ => {
                let filled = self.rows[1..].iter_mut().zip(&cells).filter(|(_, cell)| *cell != BLANK);
                filled.for_each(|(row, cell)| row.details.insert(0, detail(cell)));
            }
        }
    }
}

fn total(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP.len() * (widths.len() - 1)
}

impl Row {
    fn lines(&self, widths: &[usize]) -> Vec<String> {
        let pad =
            |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width.saturating_sub(display_width(cell)));
        let cells = self.cells.iter().zip(widths).map(pad).collect::<Vec<_>>().join(GAP);
        let details = self.details.join(", ");
        let (beside, below) = (format!("{cells}{GAP}{details}"), format!("{INDENT}{details}"));
        if self.details.is_empty() || display_width(&beside) <= WIDTH {
            vec![beside]
        } else if display_width(&below) <= WIDTH {
            vec![cells, below]
        } else {
            let options = textwrap::Options::new(WIDTH).initial_indent(INDENT).subsequent_indent(INDENT);
            let wrapped = self.details.iter().flat_map(|detail| textwrap::wrap(detail, &options));
            [cells].into_iter().chain(wrapped.map(String::from)).collect()
        }
    }
}
