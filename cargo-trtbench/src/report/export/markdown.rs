//! A summary for a pull-request comment, worst first.

use trtbench_protocol::error::Result;

use crate::report::tables::Table;
use crate::report::{console, summary, tables, verdicts};
use crate::store::Indexed;
use crate::verdict::Outcome;

/// GitHub refuses a comment of over 65,536 characters.
const LONGEST: usize = 60_000;

/// Text that no renderer takes for markup, a link or a mention.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '>' => "&gt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '@' => "@\u{200b}".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => format!("\\{c}"),
        _ => c.to_string(),
    };
    console::plain(text).chars().map(escape).collect::<String>().replace("://", "\\://")
}

/// A sentence, whose `code spans` are shown as such. They may hold any text of a user's.
fn sentence(text: &str) -> String {
    let parts: Vec<&str> = text.split('`').collect();
    // Two spans that touch would read as one with longer delimiters.
    if parts.len().is_multiple_of(2) || text.contains("``") {
        return escaped(text);
    }
    let part = |(at, part): (usize, &&str)| match at % 2 {
        0 => escaped(part),
        _ if part.contains(['<', '>', '&', '@', '[', '|']) => {
            format!("<code>{}</code>", escaped(part))
        }
        _ => format!("`{}`", console::plain(part)),
    };
    parts.iter().enumerate().map(part).collect()
}

/// In a line that does not pass, the cells of the `stressed` columns are bold.
fn table(table: &Table, stressed: &[usize]) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule =
        (0..table.headings.len()).map(|column| if column == 0 { ":--" } else { "--:" }.to_owned());
    let rows = table.lines.iter().map(|(cells, outcome)| {
        let strong = |(column, text): (usize, String)| {
            if stressed.contains(&column) && *outcome != Outcome::Fine && !text.is_empty() {
                format!("**{text}**")
            } else {
                text
            }
        };
        line(cells.iter().map(|cell| escaped(&cell.text)).enumerate().map(strong).collect())
    });
    [line(table.headings.clone()), line(rule.collect())].into_iter().chain(rows).collect()
}

pub fn markdown(results: &Indexed) -> Result<String> {
    let mut parts = vec![format!("### trtbench: {}\n", verdicts::tally(results))];
    parts.extend(
        results.compared_with.iter().map(|other| format!("Against {}.\n", sentence(other))),
    );
    let (compared, mut times) = (tables::verdicts(results), tables::times(results));
    times.lines.sort_by_key(|(_, outcome)| std::cmp::Reverse(*outcome));
    // The times may be sound where a row fails, so only the verdict and its metric stand out.
    parts.push(if compared.lines.is_empty() {
        table(&times, &[0])
    } else {
        table(&compared, &[1, 2])
    });
    let list = |texts: Vec<String>| {
        texts.iter().map(|text| format!("- {}\n", sentence(text))).collect::<String>()
    };
    parts.push(list(verdicts::findings(results)));
    for row in
        verdicts::worst_first(results).into_iter().filter(|row| row.outcome() != Outcome::Fine)
    {
        let texts = verdicts::explanation(row);
        parts.push(format!(
            "#### {}: {}\n\n{}",
            escaped(&results.label(row)),
            verdicts::word(row),
            list(texts)
        ));
    }
    let notes = |row: &_| [verdicts::warnings(row), verdicts::notes(row)].concat();
    parts.push(list(
        summary::grouped(results, notes).into_iter().chain(summary::legend(results)).collect(),
    ));
    parts.extend((!compared.lines.is_empty()).then(|| {
        format!("<details><summary>Times</summary>\n\n{}\n</details>\n", table(&times, &[0]))
    }));
    parts.push(format!("On {}.\n", escaped(&summary::machine(&results.environment))));
    parts.retain(|part| !part.is_empty());
    let text = parts.join("\n");
    if text.len() <= LONGEST {
        return Ok(text);
    }
    let cut = text[..text.floor_char_boundary(LONGEST)].rfind('\n').unwrap_or(0);
    Ok(format!("{}\n\nThe rest is in the HTML report.\n", &text[..cut]))
}
