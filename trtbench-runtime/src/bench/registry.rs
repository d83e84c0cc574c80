//! The descriptors that `#[trt_bench]` registers, and the declarations that their bodies give.

use trtbench_protocol::error::{Error, Result, catching, error};
use trtbench_protocol::spec::{Declaration, Declared, Settings, Source, Subject};

use super::{Bench, Mode};

/// One `#[trt_bench]` function, with the values of its attribute.
pub struct Descriptor {
    /// The function's full path, which identifies it in requests.
    pub function: &'static str,
    /// The function's file and line. Benchmarks are listed in this order.
    pub position: (&'static str, u32),
    pub name: &'static str,
    pub model: Option<&'static str>,
    pub engine: Option<&'static str>,
    pub backends: &'static [&'static str],
    pub precisions: &'static [&'static str],
    pub batches: &'static [usize],
    pub body: fn(&mut Bench<'_>) -> Result<()>,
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

/// Finds the bench function with this path.
pub fn find(function: &str) -> Result<&'static Descriptor> {
    let found = registered().find(|descriptor| descriptor.function == function);
    found.ok_or_else(|| error!("this binary has no benchmark `{function}`"; "build it again"))
}

/// Finds the bench function that these settings came from.
pub fn body_of(settings: &Settings) -> Result<&'static Descriptor> {
    find(settings.function.as_deref().unwrap_or_default())
}

/// Lists the declarations that the attributes alone give, in source order. No body is run.
pub fn attributes() -> Result<Vec<Declared>> {
    let mut descriptors: Vec<_> = registered().collect();
    descriptors.sort_by_key(|descriptor| descriptor.position);
    descriptors.into_iter().map(|descriptor| descriptor.attribute().map(Declared::from)).collect()
}

impl Descriptor {
    /// The declaration that the attribute gives, before the body adds to it.
    fn attribute(&self) -> Result<Declaration> {
        let model = self.model.map(Source::of_model);
        Ok(Declaration {
            settings: Settings {
                name: self.name.to_owned(),
                function: Some(self.function.to_owned()),
                source: model.or(self.engine.map(|path| Source::Engine(path.into()))),
                ..Settings::default()
            },
            backends: self.backends.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            precisions: self.precisions.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            batches: self.batches.to_vec(),
            ..Declaration::default()
        })
    }

    /// Runs the body to reach the closure that `mode` needs. The settings that it makes are dropped.
    pub(crate) fn run(&self, mode: Mode<'_>) -> Result<()> {
        (self.body)(&mut Bench { declaration: Declaration::default(), fault: None, mode })
    }

    /// Runs the body to learn what it sets. No model is opened and no closure is called.
    pub fn declare(&self) -> Result<Declared> {
        let mut bench =
            Bench { declaration: self.attribute()?, fault: None, mode: Mode::Declaring };
        let returned = catching(|| (self.body)(&mut bench));
        let mut declared = Declared { declaration: bench.declaration, fault: bench.fault };
        declared.record(returned);
        declared.record(declared.declaration.check_ranges());
        let settings = &declared.declaration.settings;
        if settings.source.is_none() && settings.subject == Subject::Engine {
            declared.fault.get_or_insert(error!(
                "`{}` has nothing to measure", self.name;
                "name a `model`, or call `b.setup(...).call(...).run()`, `b.app(...)` or `b.iter(...)`"
            ));
        }
        Ok(declared)
    }
}
