//! Results with their rows looked up by identity in constant time.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use trtbench_protocol::spec::BenchId;

use super::file::Results;
use super::row::{Identity, Row};

pub struct Indexed<'a> {
    all: &'a Results,
    rows: HashMap<&'a Identity, &'a Row>,
    /// The ids that several packages or targets have.
    ambiguous: HashSet<&'a BenchId>,
}

impl<'a> Indexed<'a> {
    pub fn new(all: &'a Results) -> Self {
        let rows: HashMap<_, _> =
            all.results.iter().rev().map(|row| (&row.identity, row)).collect();
        let mut seen = HashSet::new();
        let ambiguous = rows.keys().map(|it| &it.id).filter(|&id| !seen.insert(id)).collect();
        Self { all, rows, ambiguous }
    }

    pub fn find(&self, identity: &Identity) -> Option<&'a Row> {
        self.rows.get(identity).copied()
    }

    /// A row's id, after its package and target where another row has the same id.
    pub fn label(&self, row: &Row) -> String {
        let Identity { id, package, target } = &row.identity;
        let origin = package.iter().chain(target).filter(|_| self.ambiguous.contains(id));
        origin.map(|part| format!("{part}::")).chain([id.to_string()]).collect()
    }
}

impl Deref for Indexed<'_> {
    type Target = Results;

    fn deref(&self) -> &Results {
        self.all
    }
}
