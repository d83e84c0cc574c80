//! The descriptors that `#[trt_bench]` registers, and the declarations that their bodies give.

use trtbench_protocol::error::{Error, Result, bail, catching, error};
use trtbench_protocol::spec::{Argument, Declaration, Declared, Settings, Source, Subject};

use super::arguments::{ArgumentList, choices};
use super::{Bench, Mode};

/// One `#[trt_bench]` function, with the values of its attribute.
pub struct Descriptor {
    /// The function's full path.
    pub function: &'static str,
    /// The function's file and line. Benchmarks are listed in this order.
    pub position: (&'static str, u32),
    pub name: &'static str,
    pub model: Option<&'static str>,
    pub engine: Option<&'static str>,
    pub backends: &'static [&'static str],
    pub precisions: &'static [&'static str],
    pub batches: &'static [usize],
    pub arguments: &'static [ArgumentList],
    /// Calls the function with the value at the given index of each list in `arguments`.
    pub body: fn(&mut Bench<'_>, &[usize]) -> Result<()>,
}

/// A bench function with one value for each of its arguments.
///
/// Requests name a body by its function's path and its arguments, as in `models::embed/docs=8`. So
/// whatever runs a body again runs it with the same arguments.
pub struct Body {
    descriptor: &'static Descriptor,
    /// The index of the value in each list of arguments.
    choice: Vec<usize>,
}

inventory::collect!(Descriptor);

fn registered() -> impl Iterator<Item = &'static Descriptor> {
    inventory::iter::<Descriptor>.into_iter()
}

/// A type that a bench function may return.
#[diagnostic::on_unimplemented(
    message = "a benchmark cannot return `{Self}`",
    label = "return nothing, or `trtbench_runtime::Result<()>`"
)]
pub trait Outcome {
    fn into_result(self) -> Result<()>;
}

#[diagnostic::do_not_recommend]
impl Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<()> {
        self.map_err(Into::into)
    }
}

/// Converts the return value of a bench function into a result.
pub fn outcome(returned: impl Outcome) -> Result<()> {
    returned.into_result()
}

/// Finds the body that requests know by this name.
pub fn find(name: &str) -> Result<Body> {
    let mut parts = name.split('/');
    let function = parts.next();
    let Some(descriptor) = registered().find(|known| Some(known.function) == function) else {
        bail!("this binary has no benchmark `{name}`"; "build it again");
    };
    let mut choice = Vec::new();
    for list in descriptor.arguments {
        let part = parts.next().unwrap_or_default();
        let Some(index) = (0..list.count).find(|&index| list.argument(index).to_string() == part)
        else {
            bail!(
                "`{}` had the argument `{part}` when it was listed, but not in this process",
                descriptor.name;
                "give `args` values whose text is the same in each run"
            );
        };
        choice.push(index);
    }
    Ok(Body { descriptor, choice })
}

/// Finds the body that these settings came from.
pub fn body_of(settings: &Settings) -> Result<Body> {
    find(settings.function.as_deref().unwrap_or_default())
}

/// Lists the declarations that the attributes alone give, in source order, with one for each
/// combination of arguments. No body is run.
pub fn attributes() -> Result<Vec<Declared>> {
    let mut descriptors: Vec<_> = registered().collect();
    descriptors.sort_by_key(|descriptor| descriptor.position);
    let mut declarations = Vec::new();
    for descriptor in descriptors {
        for choice in choices(descriptor.arguments) {
            declarations.push(descriptor.attribute(&choice)?.into());
        }
    }
    Ok(declarations)
}

impl Descriptor {
    /// The declaration that the attribute gives with this choice of arguments, before the body adds
    /// to it.
    fn attribute(&self, choice: &[usize]) -> Result<Declaration> {
        let model = self.model.map(Source::of_model);
        let arguments: Vec<Argument> =
            self.arguments.iter().zip(choice).map(|(list, &index)| list.argument(index)).collect();
        let mut parts = vec![self.function.to_owned()];
        parts.extend(arguments.iter().map(Argument::to_string));
        Ok(Declaration {
            settings: Settings {
                name: self.name.to_owned(),
                function: Some(parts.join("/")),
                arguments,
                source: model.or(self.engine.map(|path| Source::Engine(path.into()))),
                ..Settings::default()
            },
            backends: self.backends.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            precisions: self.precisions.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            batches: self.batches.to_vec(),
            ..Declaration::default()
        })
    }
}

impl Body {
    fn call(&self, bench: &mut Bench<'_>) -> Result<()> {
        (self.descriptor.body)(bench, &self.choice)
    }

    /// Runs the body to reach the closure that `mode` needs. The settings that it makes are dropped.
    pub(crate) fn run(&self, mode: Mode<'_>) -> Result<()> {
        crate::panics::watch();
        self.call(&mut Bench { declaration: Declaration::default(), fault: None, mode })
    }

    /// Runs the body to learn what it sets. No model is opened and no closure is called.
    pub fn declare(&self) -> Result<Declared> {
        let declaration = self.descriptor.attribute(&self.choice)?;
        let mut bench = Bench { declaration, fault: None, mode: Mode::Declaring };
        let returned = catching(|| self.call(&mut bench));
        let mut declared = Declared { declaration: bench.declaration, fault: bench.fault };
        declared.record(returned);
        declared.record(declared.declaration.check_ranges());
        let settings = &declared.declaration.settings;
        if settings.source.is_none() && settings.subject == Subject::Engine {
            declared.fault.get_or_insert(error!(
                "`{}` has nothing to measure", self.descriptor.name;
                "name a `model`, or call `b.setup(...).call(...).run()`, `b.app(...)` or `b.iter(...)`"
            ));
        }
        Ok(declared)
    }
}
