//! Turns declarations into benchmarks: applies the flags, picks the workers, and expands lists of
//! options into all their combinations.

use std::sync::Arc;

use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Declared;
use trtbench_runtime::client::{Host, refuse_duplicates};

use super::entry::Entry;
use super::selection::Overrides;
use super::target::Target;
use super::{demands, models, revision};
use crate::side::{Side, Tree, python};
use crate::store::Identity;
use crate::verdict::Limit;

/// Every benchmark of the targets, on this side. A faulty declaration fails only its own benchmarks.
pub fn entries(side: &mut Side, targets: Vec<Target>, flags: &Overrides) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for mut target in targets {
        let declarations = std::mem::take(&mut target.declarations);
        for declared in declarations.into_iter().flat_map(Declared::parts) {
            entries.extend(of_declaration(side, &target, declared, flags)?);
        }
    }
    refuse_duplicates(entries.iter().map(|entry| (&entry.identity.id, &entry.identity)))?;
    Ok(entries)
}

fn of_declaration(
    side: &mut Side,
    target: &Target,
    mut declared: Declared,
    flags: &Overrides,
) -> Result<Vec<Entry>> {
    let settings = &mut declared.declaration.settings;
    let place = target.place_of(settings.function.as_deref());
    let demands = demands::of(&target.limits, &place, &settings.limits, flags.limits());
    settings.limits.splice(..0, target.limits.iter().map(|limit| limit.text.clone()));
    flags.apply(&mut declared.declaration);
    let checked = match &mut side.tree {
        // A revision is only measured, so its tolerances do not matter.
        Tree::Revision(old) => revision::relocate(&mut declared.declaration, &target.base, old),
        _ => demands::check_tolerances(&declared.declaration.settings),
    };
    declared.record(checked);
    declared.record(Limit::parse_all(&declared.declaration.settings.limits));
    declared.record(python::check_options(&declared.declaration.settings.framework));

    let hosts = hosts(side, target, &mut declared);
    let mut entries = Vec::new();
    for part in models::resolve_source(declared, &target.base)? {
        let warnings = flags.unused_by(&part.declaration);
        let declared_limits = part.declaration.settings.limits.clone();
        for planned in side.client().plan(part, &target.base, &hosts)? {
            let identity = Identity {
                id: planned.spec.id.clone(),
                package: target.package.clone(),
                target: target.name.clone(),
            };
            let of_recipe = demands::of_recipe(&planned.spec.settings, &declared_limits);
            entries.push(Entry {
                identity,
                spec: planned.spec,
                build: target.build.clone(),
                placement: planned.placement,
                in_folder: target.in_folder,
                effort: target.effort.clone(),
                demands: [demands.clone(), of_recipe].concat(),
                warnings: warnings.clone(),
            });
        }
    }
    Ok(entries)
}

/// The programs that may run a declaration's benchmarks: its bench binary, the plugin itself, and
/// Python if a backend needs that.
fn hosts(side: &Side, target: &Target, declared: &mut Declared) -> Vec<Arc<Host>> {
    let client = side.client();
    let mut hosts: Vec<Arc<Host>> = target.host.iter().cloned().chain([side.own_host()]).collect();
    // A recipe can name a backend that needs Python.
    Recipe::declared(declared, &target.base);
    let declaration = &mut declared.declaration;
    if declaration.backends.is_empty()
        && declared.fault.is_none()
        && side.python.is_default_backend(client, &declaration.settings, &target.base, &hosts)
    {
        declaration.backends.push(Backend::TensorRtPy);
    }
    if declaration.backends.iter().any(|backend| backend.needs_python()) {
        let host = side.python.host(python::clock(&declaration.settings.framework));
        hosts.extend(declared.record(host));
    }
    hosts
}
