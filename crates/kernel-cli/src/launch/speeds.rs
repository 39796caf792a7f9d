//! Reading `llama-bench`'s table.

/// One row: what it measured, and its tokens a second.
#[derive(Debug, PartialEq)]
pub struct Speed {
    pub test: String,
    pub tokens_per_second: f64,
}

/// Nothing if the output holds no such table. A test is named by its own column, after any others that vary.
pub fn read(output: &str) -> Vec<Speed> {
    let cells = |line| {
        Some(str::trim(line).strip_prefix('|')?.strip_suffix('|')?.split('|').map(str::trim).collect::<Vec<_>>())
    };
    let mut lines = output.lines().filter_map(cells);
    let Some(header) = lines.find(|cells| cells.ends_with(&["test", "t/s"])) else { return Vec::new() };
    let speed = |cells: Vec<_>| {
        let speed = str::split_whitespace(cells.last().copied()?).next()?.parse::<f64>().ok()?;
        (cells.len() == header.len()).then_some((cells, speed))
    };
    let rows: Vec<_> = lines.filter_map(speed).collect();
    let test = header.len() - 2;
    let varies = |&column: &usize| rows.iter().any(|(cells, _)| cells[column] != rows[0].0[column]);
    let name = |cells: &[&str]| {
        let settings = (0..test).filter(varies).map(|column| format!("{} {}", header[column], cells[column]));
        settings.chain([cells[test].to_owned()]).collect::<Vec<_>>().join(", ")
    };
    rows.iter().map(|(cells, speed)| Speed { test: name(cells), tokens_per_second: *speed }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_named_by_its_test_and_the_settings_that_vary() {
        let output = "loading\r\n\
            | model      | backend | threads |         test |            t/s |\r\n\
            | ---------- | ------- | ------: | -----------: | -------------: |\r\n\
            | llama Q4_0 | CPU     |       1 |        pp512 |  812.50 ± 1.20 |\r\n\
            | llama Q4_0 | CPU     |       2 | tg128 @ d512 |   90.25 ± 0.00 |\r\n\r\nbuild: 1\r\n";
        let speeds: Vec<_> = read(output).into_iter().map(|speed| (speed.test, speed.tokens_per_second)).collect();
        assert_eq!(speeds, [("threads 1, pp512".into(), 812.5), ("threads 2, tg128 @ d512".into(), 90.25)]);
    }

    #[test]
    fn other_tables_and_text_have_no_speeds() {
        assert_eq!(read("| a | b |\n| 1 | 2 |\n|\nHello"), []);
    }
}
