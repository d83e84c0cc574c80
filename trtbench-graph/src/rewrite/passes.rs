//! The rewrites that a recipe names, each of which changes every place that it fits.

use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::ConversionOptions;

use super::edit::{Edit, Scope};
use super::pictures::Pictures;
use super::{merge, products, trim, widen};
use crate::onnx::Model;
use crate::precision::opset;
use crate::precision::pins::Pins;
use crate::precision::tidy::{self, Names};

type Pass = fn(&Scope, &mut Edit) -> Result<()>;

/// In the order in which they run.
const PASSES: [(&str, Pass); 5] = [
    ("trim-kernels", trim::trim),
    ("merge-branches", merge::merge),
    ("widen-to-8", widen::widen::<8>),
    ("widen-to-64", widen::widen::<64>),
    ("points-as-products", products::products),
];

pub fn names() -> [&'static str; PASSES.len()] {
    PASSES.map(|it| it.0)
}

pub fn check_names(given: &[String]) -> Result<()> {
    let known = names();
    match given.iter().find(|name| !known.contains(&name.as_str())) {
        Some(name) => bail!("`{name}` is none of the rewrites {}", quoted(known)),
        None => Ok(()),
    }
}

/// Runs the passes that are `wanted` on a tidy model, and returns those that changed it.
pub fn run(
    model: &mut Model,
    options: &ConversionOptions,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<&'static str>> {
    let (pins, mut changed) = ([&options.keep_fp32[..], &options.unquantised].concat(), Vec::new());
    let is_supported = model.opset() >= opset::OLDEST;
    for (name, pass) in PASSES.into_iter().filter(|it| is_supported && wanted(it.0)) {
        let mut edit = Edit::new(Names::of(model));
        let pictures = Pictures::new(model);
        pass(&Scope { pictures, folded: &options.fold, pins: Pins(&pins) }, &mut edit)?;
        changed.extend((!edit.is_empty()).then_some(name));
        edit.apply(&mut model.graph);
    }
    Ok(changed)
}

/// Whether this rewrite would change the model further, beside those of `options`.
pub fn fits(model: &Model, options: &ConversionOptions, name: &str) -> Result<bool> {
    let mut model = model.clone();
    tidy::tidy(&mut model)?;
    let is_chosen = |name: &str| options.rewrites.iter().any(|it| it == name);
    Ok(!is_chosen(name)
        && run(&mut model, options, |it| it == name || is_chosen(it))?.contains(&name))
}
