//! Settles once what each output of a model is, so that every input set is judged in the same way,
//! by the accuracy check and in a comparison.

use trtbench_protocol::error::Result;
use trtbench_protocol::job::Prepared;
use trtbench_protocol::sets::{TensorRole, read_set, set_folder};

use super::judge::settle_content;
use super::tensor_named;

/// No further set of the reference is read once this many values have been seen.
const ENOUGH_VALUES: usize = 1 << 22;

/// Records in each output's traits what it holds, if there is a reference that shows it.
pub fn settle_contents(prepared: &mut Prepared) -> Result<()> {
    let Some(reference) = &prepared.reference else { return Ok(()) };
    let mut sets = Vec::new();
    let mut value_count = 0;
    while sets.len() < prepared.inputs.count && value_count < ENOUGH_VALUES {
        let set = read_set(&set_folder(&reference.folder, sets.len()), TensorRole::Output)?;
        value_count += set.iter().map(|(_, tensor)| tensor.values().len()).sum::<usize>();
        sets.push(set);
    }
    let signature = &mut prepared.signature;
    for name in &signature.outputs {
        let tensors: Vec<_> = sets.iter().filter_map(|set| tensor_named(set, name)).collect();
        if !tensors.is_empty() {
            let traits = signature.traits.entry(name.clone()).or_default();
            traits.content = Some(settle_content(traits, &tensors));
        }
    }
    Ok(())
}
