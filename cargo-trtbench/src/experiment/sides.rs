//! Names the one or two sides of an experiment, and orders their processes.

use std::ops::{Index, IndexMut};

/// Which side of a comparison. A benchmark that is measured alone is the new side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SideId {
    Old,
    New,
}

/// One value for each side that is measured. Indexing by a side that is absent panics.
pub struct Sides<T> {
    pub old: Option<T>,
    pub new: T,
}

impl<T> Sides<T> {
    /// The sides that are present, the old one first.
    pub fn ids(&self) -> &'static [SideId] {
        if self.old.is_some() { &[SideId::Old, SideId::New] } else { &[SideId::New] }
    }

    /// The side of each process in a wave. The pattern is ABBA BAAB, and flips with each wave, so
    /// that neither side runs earlier on average.
    pub fn running_order(&self, processes_per_side: usize, wave: usize) -> Vec<SideId> {
        let ids = self.ids();
        let side_at = |slot: usize| ids[(slot.count_ones() as usize + wave) % ids.len()];
        (0..ids.len() * processes_per_side).map(side_at).collect()
    }
}

impl<T> Index<SideId> for Sides<T> {
    type Output = T;

    fn index(&self, side: SideId) -> &T {
        match side {
            SideId::Old => self.old.as_ref().expect("no old side is measured"),
            SideId::New => &self.new,
        }
    }
}

impl<T> IndexMut<SideId> for Sides<T> {
    fn index_mut(&mut self, side: SideId) -> &mut T {
        match side {
            SideId::Old => self.old.as_mut().expect("no old side is measured"),
            SideId::New => &mut self.new,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SideId::{New, Old};
    use super::Sides;

    #[test]
    fn the_order_is_balanced_and_flips_with_each_wave() {
        let both = Sides { old: Some(()), new: () };
        assert_eq!(both.running_order(4, 0), [Old, New, New, Old, New, Old, Old, New]);
        assert_eq!(both.running_order(2, 1), [New, Old, Old, New]);
        assert_eq!(Sides { old: None, new: () }.running_order(2, 1), [New, New]);
    }
}
