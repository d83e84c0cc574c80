//! How far an engine's outputs are from what they should be.

mod compare;
mod reference;

use std::path::Path;

pub use compare::distance;
pub use reference::reference;

use self::compare::Comparison;
use crate::error::{Result, error, quoted};
use crate::job::Job;
use crate::record::Accuracy;
use crate::spec::Precision;
use crate::tensor::files::{Side, read_set, set_folder};

/// The relative L2 error that is usual for a sound conversion, with room to spare.
fn default_tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::Fp32 => 1e-4,
        Precision::Native | Precision::Tf32 => 1e-2,
        Precision::Fp16 => 2e-2,
        Precision::Bf16 => 5e-2,
        Precision::Int8 => 0.10,
        Precision::Fp8 => 0.15,
    }
}

/// Compares the output sets in `folder` with the job's reference.
pub fn check(job: &Job, folder: &Path) -> Result<Accuracy> {
    let prepared = job.prepared()?;
    let reference =
        prepared.reference.as_ref().ok_or_else(|| error!("there are no reference outputs"))?;
    let mut comparisons: Vec<(String, Comparison)> = Vec::new();
    for set in 0..prepared.inputs.count {
        let outputs = read_set(&set_folder(folder, set), Side::Output)?;
        for (index, (name, expected)) in
            read_set(&set_folder(&reference.folder, set), Side::Output)?.into_iter().enumerate()
        {
            let (_, found) = outputs.iter().find(|(found, _)| *found == name).ok_or_else(|| {
                error!("the engine has no output `{name}`"; "its outputs are {}", quoted(outputs.iter().map(|(name, _)| name)))
            })?;
            if set == 0 {
                comparisons.push((name, Comparison::default()));
            }
            comparisons[index].1.add(found, &expected, prepared.inputs.shapes.batch);
        }
    }
    let tolerances = &job.spec.settings.accuracy.tolerances;
    let judge = |(name, comparison): (String, Comparison)| {
        let tolerance = tolerances.get(&name).or(tolerances.get("")).copied();
        comparison.judge(name, tolerance.unwrap_or(default_tolerance(job.precision())))
    };
    Ok(Accuracy {
        reference: reference.label.clone(),
        not_meaningful: prepared
            .signature
            .random
            .then(|| "the model draws random numbers".to_owned()),
        outputs: comparisons.into_iter().map(judge).collect(),
    })
}
