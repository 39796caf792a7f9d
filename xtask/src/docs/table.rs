//! A table that both the README and the manual show.

use super::adoc;

/// A table in plain text.
pub struct Table {
    pub caption: String,
    pub headings: Vec<String>,
    /// How many columns hold names. The rest hold figures.
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn asciidoc(&self) -> String {
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| adoc::text(cell)).collect());
        let (labels, figures) = self.headings.split_at(self.labels);
        let headings: Vec<_> = labels.iter().cloned().chain(figures.iter().map(|name| format!(">{name}"))).collect();
        format!(".{}\n{}", adoc::text(&self.caption), adoc::table(&headings, rows))
    }

    pub fn markdown(&self) -> String {
        let plain = |text: &String| text.replace(|c: char| c.is_control() || "<>[]*`\\|".contains(c), " ");
        let line = |cells: &Vec<String>| format!("| {} |\n", cells.iter().map(plain).collect::<Vec<_>>().join(" | "));
        let rows: String = self.rows.iter().map(line).collect();
        format!("{}.\n\n{}|{}\n{rows}", plain(&self.caption), line(&self.headings), "---|".repeat(self.headings.len()))
    }
}
