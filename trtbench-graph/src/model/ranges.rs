//! Works out the range of shapes that an engine must accept, which TensorRT calls an optimisation
//! profile.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Range, Signature};
use trtbench_protocol::spec::Profile;
use trtbench_protocol::tensor::Shape;

use super::dims::{ShapesByInput, by_input_name, dim_name, sizes_of_named_dims};
use super::formula::Formulas;

/// Returns the index of the first optimisation profile that accepts `run_shapes`, and that
/// profile's range for each input. An engine that is still to be built has only one profile.
pub fn select(
    signature: &Signature,
    profile: &Profile,
    run_shapes: &[Shape],
    formulas: &Formulas,
) -> Result<(usize, Vec<Range>)> {
    let is_prebuilt = !signature.profiles.is_empty();
    let sets_range = !profile.min.is_empty() || !profile.opt.is_empty() || !profile.max.is_empty();
    if is_prebuilt && sets_range {
        bail!(
            "a prebuilt engine has its shape ranges built in";
            "leave out the min, opt and max shapes"
        );
    }
    let profiles = if is_prebuilt {
        signature.profiles.clone()
    } else {
        vec![ranges_to_build(signature, profile, run_shapes, formulas)?]
    };
    for (index, ranges) in profiles.iter().enumerate() {
        if first_input_outside(ranges, run_shapes).is_none() {
            return Ok((index, ranges.clone()));
        }
    }

    let position = first_input_outside(&profiles[0], run_shapes).unwrap_or(0);
    let Range { min, max, .. } = &profiles[0][position];
    bail!(
        "the shape {} of `{}` is outside the engine's range, {min} to {max}",
        run_shapes[position], signature.inputs[position].name;
        "measure at a shape within the range, or build the engine for a wider range"
    )
}

/// Returns the position of the first input whose shape is outside its range.
fn first_input_outside(ranges: &[Range], shapes: &[Shape]) -> Option<usize> {
    ranges.iter().zip(shapes).position(|(range, shape)| !range.holds(shape))
}

/// Completes the user's min, opt and max shapes into a range for each input, and checks the ranges.
fn ranges_to_build(
    signature: &Signature,
    profile: &Profile,
    run_shapes: &[Shape],
    formulas: &Formulas,
) -> Result<Vec<Range>> {
    for name in profile.min.keys().chain(profile.max.keys()) {
        if !profile.min.contains_key(name) || !profile.max.contains_key(name) {
            bail!(
                "the range of `{name}` has only one end";
                "give both --min-shape and --max-shape"
            );
        }
    }
    let complete = |preferred: &ShapesByInput, fallback: &ShapesByInput| {
        let mut given = fallback.clone();
        given.extend(preferred.clone());
        complete_shapes(signature, &given, run_shapes, formulas)
    };
    // As in trtexec, an opt shape without min and max fixes the shape. Without an opt shape, the
    // engine is tuned for the max shape.
    let min_shapes = complete(&profile.min, &profile.opt);
    let opt_shapes = complete(&profile.opt, &profile.max);
    let max_shapes = complete(&profile.max, &profile.opt);

    let mut ranges = Vec::new();
    for (position, input) in signature.inputs.iter().enumerate() {
        let range = Range {
            min: min_shapes[position].clone(),
            opt: opt_shapes[position].clone(),
            max: max_shapes[position].clone(),
        };
        // This call fails if the largest tensor would exceed the size limit.
        range.max.bytes(input.dtype)?;
        if !range.holds(&range.opt) {
            bail!(
                "the shapes of `{}` are out of order: min {}, opt {}, max {}",
                input.name, range.min, range.opt, range.max;
                "each size must grow or stay the same from min to opt to max"
            );
        }
        ranges.push(range);
    }
    Ok(ranges)
}

/// Returns a shape for every input, given the shapes of some inputs.
///
/// An input without a given shape keeps its run shape, except in the named dimensions that a given
/// shape sets, directly or through a formula.
fn complete_shapes(
    signature: &Signature,
    given: &ShapesByInput,
    run_shapes: &[Shape],
    formulas: &Formulas,
) -> Vec<Shape> {
    let given_sizes = sizes_of_named_dims(signature, given);
    let run_shapes_by_input = by_input_name(signature, run_shapes.iter().cloned());
    let run_sizes = sizes_of_named_dims(signature, &run_shapes_by_input);
    let given_or_run_size = |name: &str| given_sizes.get(name).or(run_sizes.get(name)).copied();

    let mut shapes = Vec::new();
    for (input, run_shape) in signature.inputs.iter().zip(run_shapes) {
        if let Some(shape) = given.get(&input.name) {
            shapes.push(shape.clone());
            continue;
        }
        let mut shape = run_shape.clone();
        for (axis, size) in shape.0.iter_mut().enumerate() {
            let Some(name) = dim_name(input, axis) else { continue };
            if let Some(&given_size) = given_sizes.get(name) {
                *size = given_size;
            } else if let Ok(Some(computed_size)) = formulas.size(name, &given_or_run_size) {
                *size = computed_size;
            }
        }
        shapes.push(shape);
    }
    shapes
}
