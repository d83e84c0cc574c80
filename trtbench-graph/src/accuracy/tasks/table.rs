//! Reads class labels from text. The text has one class number on each line, or is a table that may
//! also have file names, headings and further columns.

use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::files;

/// At most this many lines, such as a title and headings, may stand above the first label.
const MAX_HEADER_LINES: usize = 3;
// Headings are compared in lower case, and without underscores, hyphens and spaces.
const CLASS_HEADINGS: [&str; 8] =
    ["label", "class", "target", "category", "classid", "labelid", "categoryid", "y"];
const NAME_HEADINGS: [&str; 10] = [
    "file",
    "filename",
    "filepath",
    "image",
    "imagename",
    "imagepath",
    "imageid",
    "path",
    "name",
    "id",
];

/// A line of the text, split into cells.
struct Line {
    /// The line's number in the file, counted from 1.
    number: usize,
    cells: Vec<String>,
}

impl Line {
    /// The cell in a column, or an empty text if the line is too short.
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The class number in a column. It is parsed as a float, since `numpy.savetxt` writes `7.0e+00`.
    fn class(&self, column: usize) -> Option<usize> {
        class_number(self.cell(column).parse().ok()?)
    }

    /// Whether the line is a row of data, and not a title or headings.
    fn is_data(&self) -> bool {
        // pandas gives its index an empty heading, and gives an unnamed column the heading `0`.
        self.cells != ["", "0"] && self.cells.iter().any(|cell| is_number(cell))
    }
}

/// Converts a value to a class number, if it is whole and not negative.
pub fn class_number(value: f64) -> Option<usize> {
    (value >= 0.0 && value.fract() == 0.0).then_some(value as usize)
}

fn is_number(cell: &str) -> bool {
    cell.parse::<f64>().is_ok()
}

/// Returns each row's class, with its file name if the table has a column of names.
pub fn parse(text: &str) -> Result<Vec<(Option<String>, usize)>> {
    let lines = read_lines(text)?;
    let table = Table::new(&lines)?;
    let class_column = table.class_column()?;
    let name_column = table.name_column();
    let mut labels = Vec::new();
    for row in table.rows {
        let class = row.class(class_column).ok_or_else(|| no_class_number(row.number))?;
        let name = name_column.map(|column| row.cell(column).to_owned());
        labels.push((name, class));
    }
    Ok(labels)
}

fn no_class_number(line: usize) -> Error {
    error!(
        "line {line} has no class number";
        "write `7` or `cat.jpg,7`, counting the classes from 0"
    )
}

fn read_lines(text: &str) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (number, line) in files::lines(text) {
        let cells = split_cells(line)?;
        // Spreadsheets pad a table with rows of empty cells.
        if cells.iter().any(|cell| !cell.is_empty()) {
            lines.push(Line { number, cells });
        }
    }
    Ok(lines)
}

/// Splits a line at its tabs, semicolons or commas, or else at its spaces.
fn split_cells(line: &str) -> Result<Vec<String>> {
    let outside_quotes: String = line.split('"').step_by(2).collect();
    let Some(delimiter) = ['\t', ';', ','].into_iter().find(|&mark| outside_quotes.contains(mark))
    else {
        return Ok(split_at_spaces(line));
    };
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(delimiter as u8)
        .trim(csv::Trim::All)
        .from_reader(line.as_bytes());
    let record = reader.records().next().transpose()?.unwrap_or_default();
    Ok(record.iter().map(str::to_owned).collect())
}

/// Splits a line that has no delimiter. `csv` cannot do this, because a file name may hold unquoted
/// spaces: the words between the leading and the trailing numbers form one cell.
fn split_at_spaces(line: &str) -> Vec<String> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let mut cells: Vec<String> = words.iter().map(|&word| word.to_owned()).collect();
    if let Some(first) = words.iter().position(|word| !is_number(word))
        && let Some(last) = words.iter().rposition(|word| !is_number(word))
        && (first > 0 || last + 1 < words.len())
    {
        cells.drain(first + 1..=last);
        cells[first] = words[first..=last].join(" ");
    }
    cells.iter().map(|cell| cell.trim_matches('"').to_owned()).collect()
}

/// The lines of a label file, divided into headings and data.
struct Table<'a> {
    headings: &'a [String],
    /// The rows of data. There is at least one.
    rows: &'a [Line],
}

impl<'a> Table<'a> {
    fn new(lines: &'a [Line]) -> Result<Self> {
        let Some(first_row) = lines.iter().take(MAX_HEADER_LINES + 1).position(Line::is_data)
        else {
            // The first line may be headings, so the error names the second if there is one.
            let line = lines.get(1).or(lines.first());
            return Err(no_class_number(line.map_or(1, |line| line.number)));
        };
        let (header, rows) = lines.split_at(first_row);
        let headings = header.last().map(|line| line.cells.as_slice()).unwrap_or_default();
        Ok(Self { headings, rows })
    }

    /// The columns whose heading is one of `known`.
    fn columns_headed(&self, known: &[&str]) -> Vec<usize> {
        let is_known = |&column: &usize| {
            let heading = self.headings[column].to_lowercase().replace(['_', '-', ' '], "");
            known.contains(&heading.as_str())
        };
        (0..self.headings.len()).filter(is_known).collect()
    }

    /// The columns whose cell in the first row passes `test`.
    fn columns_where(&self, test: fn(&str) -> bool) -> Vec<usize> {
        let cells = &self.rows[0].cells;
        (0..cells.len()).filter(|&column| test(&cells[column])).collect()
    }

    /// Finds the column of class numbers by its heading, or else by its values.
    fn class_column(&self) -> Result<usize> {
        let line = self.rows[0].number;
        let headed = self.columns_headed(&CLASS_HEADINGS);
        let mut candidates = self.columns_where(is_number);
        if !headed.is_empty() {
            candidates.retain(|column| headed.contains(column));
            if candidates.is_empty() {
                bail!(
                    "line {line} has a name in place of a class number";
                    "give the column of class numbers the heading `label`"
                );
            }
        } else if candidates.len() > 1 {
            candidates.retain(|&column| self.holds_classes(column) && !self.is_row_index(column));
        }
        let [column] = candidates[..] else {
            bail!(
                "line {line} does not show which column is the class";
                "give the column of class numbers the heading `label`"
            );
        };
        Ok(column)
    }

    fn holds_classes(&self, column: usize) -> bool {
        self.rows.iter().all(|row| row.class(column).is_some())
    }

    /// Whether a column is the table's own index, which comes first and counts up from 0 or 1.
    fn is_row_index(&self, column: usize) -> bool {
        let counts_from = |first: usize| {
            self.rows.iter().zip(first..).all(|(row, index)| row.class(column) == Some(index))
        };
        column == 0 && self.rows.len() > 2 && (counts_from(0) || counts_from(1))
    }

    /// Finds the column of file names: by their extensions, by its heading, or else as the first
    /// column of text.
    fn name_column(&self) -> Option<usize> {
        let text_columns = self.columns_where(|cell| !cell.is_empty() && !is_number(cell));
        for &column in &text_columns {
            if self.rows.iter().all(|row| row.cell(column).contains('.')) {
                return Some(column);
            }
        }
        if let Some(&column) = self.columns_headed(&NAME_HEADINGS).first() {
            return Some(column);
        }
        let first = *text_columns.first()?;
        let holds_class_names = self.columns_headed(&CLASS_HEADINGS).contains(&first);
        (!holds_class_names).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn class_lists_are_read_as_people_save_them() {
        let named = vec![(Some("my cat.jpg".to_owned()), 7), (Some("dog.jpg".to_owned()), 0)];
        for text in [
            "my cat.jpg 7\ndog.jpg 0",
            "7 my cat.jpg\n0 dog.jpg",
            "file,label\r\n\"my cat.jpg\",\"7\"\r\n\r\ndog.jpg, 0 \r\n",
            "my cat.jpg;7\rdog.jpg\t0",
            "file,label,\n,,\nmy cat.jpg,7.0e+00,\ndog.jpg,0.0,",
            "Validation,,\nLabel,split,File Name\n7,val,my cat.jpg\n0,val,dog.jpg",
            ",path,width,class_id\n0,my cat.jpg,640,7\n1,dog.jpg,480,0",
            "my cat.jpg,\"cat, tabby\",7,0.93\ndog.jpg,dog,0,0.5",
        ] {
            assert_eq!(parse(text), Ok(named.clone()), "{text}");
        }
        assert_eq!(parse(",0\n0,5\n1,3\n2,4"), parse("5\n3\n4"));
        assert_eq!(parse("0,5\n1,3\n2,4"), Ok(vec![(None, 5), (None, 3), (None, 4)]));
        assert_eq!(parse("id,label\n4,1"), Ok(vec![(Some("4".to_owned()), 1)]));
        assert!(parse("1\ncat\n").unwrap_err().message().contains("line 2"));
        for text in ["-1\n2\n", "1.5", "a.jpg,7,1", "a.jpg,cat", "", "file,label,fold\na.jpg,cat,1"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
