//! Results with their rows looked up by identity in constant time.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use trtbench_protocol::spec::BenchId;

use super::file::Results;
use super::row::{Identity, Row};

/// Results with an index of their rows. If an identity occurs twice, its first row is found.
pub struct Indexed<'a> {
    all: &'a Results,
    rows: HashMap<&'a Identity, &'a Row>,
    /// The ids that occur in more than one package or target.
    ambiguous: HashSet<&'a BenchId>,
}

impl<'a> Indexed<'a> {
    pub fn new(all: &'a Results) -> Self {
        let rows: HashMap<_, _> =
            all.results.iter().rev().map(|row| (&row.identity, row)).collect();
        let mut seen = HashSet::new();
        let mut ambiguous = HashSet::new();
        for &identity in rows.keys() {
            if !seen.insert(&identity.id) {
                ambiguous.insert(&identity.id);
            }
        }
        Self { all, rows, ambiguous }
    }

    pub fn find(&self, identity: &Identity) -> Option<&'a Row> {
        self.rows.get(identity).copied()
    }

    /// The name to show for a row: its id, or `package::target::id` if another row has that id too.
    pub fn label(&self, row: &Row) -> String {
        let Identity { id, package, target } = &row.identity;
        if !self.ambiguous.contains(id) {
            return id.to_string();
        }
        let mut parts: Vec<String> = [package, target].into_iter().flatten().cloned().collect();
        parts.push(id.to_string());
        parts.join("::")
    }
}

impl Deref for Indexed<'_> {
    type Target = Results;

    fn deref(&self) -> &Results {
        self.all
    }
}
