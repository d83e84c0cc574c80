//! Divides the input sets into the half that the search sees, and the half that is held out.

use trtbench_protocol::cache::Digest;
use trtbench_protocol::error::Result;
use trtbench_protocol::job::InputSets;
use trtbench_protocol::sets::set_folder;

/// The indices of the input sets in each half.
pub struct Split {
    pub seen: Vec<usize>,
    pub held_out: Vec<usize>,
}

impl Split {
    /// Splits the sets by the hash of their content, since files often come sorted by class or by
    /// difficulty. Copies of one set then also stay together, unless they straddle the middle.
    pub fn of(inputs: &InputSets) -> Result<Self> {
        let mut hashes = Vec::new();
        for index in 0..inputs.count {
            hashes.push(Digest::of_path(&set_folder(&inputs.folder, index))?.to_string());
        }
        let mut seen: Vec<usize> = (0..inputs.count).collect();
        seen.sort_by_key(|&index| &hashes[index]);
        let held_out = seen.split_off(inputs.count.div_ceil(2));
        Ok(Self { seen, held_out })
    }
}
