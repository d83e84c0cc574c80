//! Lists and runs the passes that a recipe can name. A pass changes every place where it applies.

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::ConversionOptions;

use super::edit::Edit;
use super::feature_maps::FeatureMaps;
use super::scope::Scope;
use super::{attention, gelu, merge, products, trim, widen};
use crate::onnx::Model;
use crate::precision::opset;
use crate::precision::pins::Pins;
use crate::precision::tidy::{self, Names};

type Pass = fn(&Scope, &mut Edit) -> Result<()>;

/// Every pass with its name in recipes and the opset that its nodes need, in the order in which the
/// passes run.
const PASSES: [(&str, Pass, i64); 7] = [
    ("trim-kernels", trim::trim_kernels, opset::OLDEST),
    ("merge-branches", merge::merge_branches, opset::OLDEST),
    ("widen-to-8", widen::widen_channels::<8>, opset::OLDEST),
    ("widen-to-64", widen::widen_channels::<64>, opset::OLDEST),
    ("points-as-products", products::points_as_products, opset::OLDEST),
    ("separate-gelu", gelu::separate_gelu, gelu::OPSET),
    ("fuse-attention", attention::fuse_attention, attention::OPSET),
];

/// Returns the names of all passes, in the order in which the passes run.
pub fn names() -> [&'static str; PASSES.len()] {
    PASSES.map(|(name, ..)| name)
}

/// Fails if any of the `given` names is not the name of a pass.
pub fn check_names(given: &[String]) -> Result<()> {
    let known = names();
    if let Some(name) = given.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("`{name}` is none of the rewrites {}", quoted(known));
    }
    Ok(())
}

/// Runs the wanted passes on a model that has been through `tidy`, and returns the names of the
/// passes that changed the model.
pub fn run(
    model: &mut Model,
    options: &ConversionOptions,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<&'static str>> {
    if model.opset() < opset::OLDEST {
        return Ok(Vec::new());
    }
    let pins = [&options.keep_fp32[..], &options.unquantised].concat();
    let mut applied = Vec::new();
    for (name, pass, needed_opset) in PASSES {
        if !is_wanted(name) {
            continue;
        }
        let scope =
            Scope { maps: FeatureMaps::new(model), folded: &options.fold, pins: Pins(&pins) };
        let mut edit = Edit::new(Names::of(model));
        pass(&scope, &mut edit)?;
        if edit.is_empty() {
            continue;
        }
        let ranks = attention::softmax_ranks(&scope.maps.view);
        let mut changed = model.clone();
        edit.apply(&mut changed.graph);
        // A pass does not apply to a model that cannot have the opset which it needs.
        if opset::raise(&mut changed, needed_opset, &ranks).is_ok() {
            *model = changed;
            applied.push(name);
        }
    }
    Ok(applied)
}

/// Returns whether the pass `name` would change the model, if it were added to the passes that
/// `options` already choose.
pub fn fits(model: &Model, options: &ConversionOptions, name: &str) -> Result<bool> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let is_chosen = |pass: &str| options.rewrites.iter().any(|chosen| chosen == pass);
    if is_chosen(name) {
        return Ok(false);
    }
    let applied = run(&mut model, options, |pass| pass == name || is_chosen(pass))?;
    Ok(applied.contains(&name))
}
