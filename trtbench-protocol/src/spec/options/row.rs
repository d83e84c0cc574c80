//! One option of the table, and the macros that declare it.

use std::collections::BTreeMap;

use crate::backend::Backend;
use crate::error::{Result, bail};
use crate::spec::Declaration;

pub struct Row {
    /// Its flag without the dashes, and its key in an option file.
    pub name: &'static str,
    pub help: &'static str,
    pub about: About,
    /// The least and the greatest number that it takes.
    pub range: Option<(usize, usize)>,
    pub(super) field: Field,
}

/// What an option may say of itself beside its name.
pub struct About {
    pub heading: &'static str,
    pub scope: Scope,
    /// What stands for its value in `--help`. A switch has none.
    pub value: &'static str,
    /// Earlier names, and those of trtexec.
    pub aliases: &'static [&'static str],
    /// The words that it takes, for a shell's completions.
    pub words: fn() -> Vec<&'static str>,
    /// What joins the numbers of a list in an option file into one value.
    pub joint: &'static str,
    /// The options that one layer cannot give together with it.
    pub conflicts: &'static [&'static str],
    /// The backends that use it, where that is not all.
    pub backends: Option<&'static [Backend]>,
    /// Whether it is used for a prebuilt engine too, although only some backends use it.
    pub when_loading: bool,
    /// A value for the flag.
    pub example: &'static str,
    /// The same in a bench file: a call on `b`, or a key of the attribute.
    pub rust: &'static str,
}

/// The benchmarks that an option has a meaning for.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    All,
    /// Benchmarks that run on our own CUDA stream: engines and closures, but no applications.
    OwnStream,
    /// Benchmarks with a model or a prebuilt engine.
    Model,
    /// Benchmarks with a model or a prebuilt engine, and any that serve a load.
    ModelOrLoad,
    /// Benchmarks with a model that is yet to be built.
    Graph,
    /// Benchmarks with a model that starts in PyTorch or Paddle.
    Framework,
}

/// Reaches the option's own field of a declaration.
pub(super) struct Field {
    pub is_set: fn(&Declaration) -> bool,
    #[cfg(feature = "layers")]
    pub read: fn(&mut Declaration, &str, &std::path::Path) -> Result<()>,
    #[cfg(feature = "layers")]
    pub merge: fn(&mut Declaration, &Declaration),
    /// Its numbers, where it has a range.
    pub numbers: fn(&Declaration) -> Vec<usize>,
    #[cfg(feature = "layers")]
    pub rule: (&'static str, bool),
}

impl About {
    pub(super) const fn under(heading: &'static str, scope: Scope) -> Self {
        Self {
            heading,
            scope,
            value: "",
            aliases: &[],
            words: Vec::new,
            joint: ",",
            conflicts: &[],
            backends: None,
            when_loading: false,
            example: "",
            rust: "",
        }
    }
}

impl Row {
    pub fn is_switch(&self) -> bool {
        self.about.value.is_empty()
    }

    pub fn is_set(&self, layer: &Declaration) -> bool {
        (self.field.is_set)(layer)
    }

    pub(super) fn check(&self, layer: &Declaration) -> Result<()> {
        let Some((least, most)) = self.range else { return Ok(()) };
        match (self.field.numbers)(layer).into_iter().find(|it| !(least..=most).contains(it)) {
            Some(number) => bail!("`{}` cannot be {number}", self.name; "use {least} to {most}"),
            None => Ok(()),
        }
    }
}

/// The type of an option's field.
pub(super) trait Value {
    fn is_unset(&self) -> bool;
}

impl Value for bool {
    fn is_unset(&self) -> bool {
        !self
    }
}

impl<T> Value for Option<T> {
    fn is_unset(&self) -> bool {
        self.is_none()
    }
}

impl<T> Value for Vec<T> {
    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Value for BTreeMap<String, T> {
    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

/// Declares options whose fields exist already. Each is written as
/// `"name" path.to.field = reader, MergeRule, least..=most; { facts }`, below its help.
macro_rules! rows {
    ($usual:expr; $(
        #[doc = $help:literal]
        $name:literal $($field:ident).+ = $read:expr, $rule:ident $(, $least:literal..=$most:expr)?;
        { $($key:ident: $value:expr),* $(,)? }
    )*) => {
        &[$(Row {
            name: $name,
            help: $help.trim_ascii(),
            about: About { $($key: $value,)* ..$usual },
            range: rows!(@either None $(, Some(($least, $most)))?),
            field: Field {
                is_set: |layer| !layer.$($field).+.is_unset(),
                #[cfg(feature = "layers")]
                read: |layer, text, base| {
                    $read(text, base).map(|value| $rule::add(&mut layer.$($field).+, value))
                },
                #[cfg(feature = "layers")]
                merge: |earlier, later| {
                    $rule::merge(&mut earlier.$($field).+, later.$($field).+.to_owned())
                },
                numbers: rows!(@numbers [$($field).+] $($least)?),
                #[cfg(feature = "layers")]
                rule: rule::<$rule, _>(|layer| &layer.$($field).+),
            },
        }),*]
    };
    (@either $otherwise:expr) => { $otherwise };
    (@either $otherwise:expr, $given:expr) => { $given };
    (@numbers [$($field:ident).+]) => { |_| Vec::new() };
    (@numbers [$($field:ident).+] $least:literal) => {
        |layer| layer.$($field).+.iter().map(|&number| number as usize).collect()
    };
}

/// Declares options together with the struct that holds them, which is `settings.$group`. Each is
/// written as for `rows!`, with its field's type, and with `[paths]` if it names files.
///
/// An option that is not set is not sent, and an unknown one is refused. So two releases work
/// together for as long as no option is used that one of them lacks.
macro_rules! group {
    ($(#[$doc:meta])* $struct:ident in $group:ident, $usual:expr; $(
        #[doc = $help:literal]
        $name:literal $field:ident $([$paths:ident])?: $type:ty = $read:expr, $rule:ident $(, $least:literal..=$most:expr)?;
        { $($facts:tt)* }
    )* $(also { $($others:tt)* })?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $struct {
            $(
                #[doc = concat!("The option `", $name, "`.")]
                #[serde(skip_serializing_if = "Value::is_unset")]
                pub $field: $type,
            )*
            $($($others)*)?
        }

        impl $struct {
            pub(super) const ROWS: &[Row] = rows!($usual; $(
                #[doc = $help]
                $name settings.$group.$field = $read, $rule $(, $least..=$most)?; { $($facts)* }
            )*);

            pub(crate) fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
                std::iter::empty()$($(.chain($paths(&mut self.$field)))?)*.collect()
            }
        }
    };
}

pub(super) use group;
pub(super) use rows;
