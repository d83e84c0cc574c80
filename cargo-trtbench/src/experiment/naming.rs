//! Says in the results which side they were compared with, and which files both sides shared.

use std::collections::BTreeSet;
use std::path::PathBuf;

use trtbench_protocol::error::quoted;
use trtbench_protocol::files;

use crate::side::{Loan, Side};
use crate::store::Results;

/// How many shared files a report names. The results file has them all.
const MOST_NAMED: usize = 12;

/// Records that the results were compared with a git revision, which the user called `name`.
pub fn name_revision(results: &mut Results, name: &str, old: &Side, new: &Side) {
    let commit = old.git.as_ref().map_or("", |git| &git.commit);
    let mut text = format!("{name} ({commit:.8}){}, measured in turns", with_set_up(old));
    text += &describe_loans(old.loans());
    if let Some(files) = record_shared(results, &(&old.shared_files() | &new.shared_files())) {
        text += &format!(
            "; git does not track {files}, so both sides use the copy from the current tree"
        );
    }
    results.compared_with = Some(text);
}

/// Records that the results were compared with another set-up of the user's own tree.
pub fn name_set_up(results: &mut Results, old: &Side) {
    results.compared_with = Some(format!("this tree{}, measured in turns", with_set_up(old)));
}

fn with_set_up(old: &Side) -> String {
    if old.variation.is_empty() {
        String::new()
    } else {
        format!(" with {}", old.variation.describe())
    }
}

/// A remark on what a revision took from today. It is empty unless a bench file compiled there.
fn describe_loans(loans: BTreeSet<Loan>) -> String {
    let (benches, others): (Vec<_>, Vec<_>) =
        loans.into_iter().partition(|loan| matches!(loan, Loan::Bench(_)));
    let list = |loans: &[Loan]| {
        let named: Vec<String> = loans.iter().take(MOST_NAMED).map(ToString::to_string).collect();
        let rest = loans.len() - named.len();
        named.join(", ") + &if rest > 0 { format!(" and {rest} more") } else { String::new() }
    };
    if benches.is_empty() {
        return String::new();
    }
    let mut text = format!(
        "; for the benchmarks that this commit lacks, today's {} was compiled against its code",
        list(&benches)
    );
    if !others.is_empty() {
        text += &format!(", with today's {}", list(&others));
    }
    text
}

/// Records that the results were compared with a model, an engine or an archive, which the user
/// called `name`.
pub fn name_file(results: &mut Results, name: &str, old: &Side, new: &Side) {
    let mut text = name.to_owned();
    if let Some(files) = record_shared(results, &(&old.shared_files() & &new.shared_files())) {
        text += &format!(
            "; both sides take the same {files} from this machine, so a change in that is not seen"
        );
    }
    results.compared_with = Some(text);
}

/// Records the shared files in the results. Returns a list of them for a message, if there are any.
fn record_shared(results: &mut Results, shared: &BTreeSet<PathBuf>) -> Option<String> {
    results.shared_files = shared.iter().map(|path| files::near(path)).collect();
    // The many files of a data folder come last, so that they do not crowd a model out.
    let paths = Vec::from_iter(shared);
    let mut folders: Vec<&[&PathBuf]> = paths.chunk_by(|a, b| a.parent() == b.parent()).collect();
    folders.sort_by_key(|folder| folder.len());
    let named =
        quoted(folders.into_iter().flatten().take(MOST_NAMED).map(|path| files::near(path)));
    match shared.len() {
        0 => None,
        1..=MOST_NAMED => Some(named),
        count => {
            Some(format!("{named} and {} more (`shared_files` in the results)", count - MOST_NAMED))
        }
    }
}
