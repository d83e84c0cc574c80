//! The type that describes one option, and the macros that declare the rows of the table.

use std::collections::BTreeMap;

use crate::backend::Backend;
use crate::error::{Result, bail};

/// Describes one option, whose value is stored in a field of the struct `Layer`.
pub struct OptionRow<Layer> {
    /// The option's flag without the dashes, which is also its key in an option file.
    pub name: &'static str,
    /// The option's line in `--help`.
    pub help: &'static str,
    pub about: About,
    /// The smallest and the largest number that the option accepts.
    pub range: Option<(usize, usize)>,
    pub(super) field: Field<Layer>,
}

/// Further facts about an option. Each has a default, which a row of the table may override.
pub struct About {
    /// The heading that the option appears under in `--help`.
    pub heading: &'static str,
    pub scope: Scope,
    /// The placeholder for the option's value in `--help`. A switch has an empty one.
    pub value: &'static str,
    /// The option's earlier names, and its names in trtexec.
    pub aliases: &'static [&'static str],
    /// Lists the values that the option accepts, for shell completions.
    pub words: fn() -> Vec<&'static str>,
    /// The separator that joins a list of numbers from an option file into one value.
    pub joint: &'static str,
    /// The options that cannot be set together with this one in the same layer.
    pub conflicts: &'static [&'static str],
    /// The backends that use the option, or `None` if all of them do.
    pub backends: Option<&'static [Backend]>,
    /// Whether an option with a list of `backends` also applies to loading a prebuilt engine.
    pub when_loading: bool,
    /// An example value for the flag.
    pub example: &'static str,
    /// The example as it is written in a bench file: a call on `b`, or a key of the attribute.
    pub rust: &'static str,
}

/// The benchmarks that an option applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Every benchmark.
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

/// The functions that access an option's field in a layer of settings.
pub(super) struct Field<Layer> {
    pub is_set: fn(&Layer) -> bool,
    /// Parses a text into the field. Relative paths start from the given folder.
    #[cfg(feature = "layers")]
    pub read: fn(&mut Layer, &str, &std::path::Path) -> Result<()>,
    /// Merges the field of a later layer into an earlier layer.
    #[cfg(feature = "layers")]
    pub merge: fn(&mut Layer, &Layer),
    /// Lists the numbers in the field, for an option that has a range.
    pub numbers: fn(&Layer) -> Vec<usize>,
    /// The description of the merge rule, and whether the option may be repeated.
    #[cfg(feature = "layers")]
    pub rule: (&'static str, bool),
}

impl About {
    /// The defaults for the options under one heading.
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

impl<Layer> OptionRow<Layer> {
    /// Whether the flag takes no value.
    pub fn is_switch(&self) -> bool {
        self.about.value.is_empty()
    }

    pub fn is_set(&self, layer: &Layer) -> bool {
        (self.field.is_set)(layer)
    }

    /// Refuses a number outside the option's range.
    pub(super) fn check_range(&self, layer: &Layer) -> Result<()> {
        let Some((least, most)) = self.range else { return Ok(()) };
        for number in (self.field.numbers)(layer) {
            if !(least..=most).contains(&number) {
                bail!("`{}` cannot be {number}", self.name; "use {least} to {most}");
            }
        }
        Ok(())
    }
}

/// A type that an option's field can have. Each such type has a value that means "not set".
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

/// Declares options whose fields exist already. The first argument is their default [`About`].
///
/// Each option is a doc comment with its help text, followed by
/// `"name" path.to.field = parser, MergeRule, least..=most; { fields of About }`. The range is
/// optional.
macro_rules! rows {
    ($defaults:expr; $(
        #[doc = $help:literal]
        $name:literal $($field:ident).+ = $read:expr, $rule:ident $(, $least:literal..=$most:expr)?;
        { $($key:ident: $value:expr),* $(,)? }
    )*) => {
        &[$(Row {
            name: $name,
            help: $help.trim_ascii(),
            about: About { $($key: $value,)* ..$defaults },
            range: rows!(@either None $(, Some(($least, $most)))?),
            field: Field::<Declaration> {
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
                rule: rule::<$rule, Declaration, _>(|layer| &layer.$($field).+),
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

/// Declares options together with the struct that holds them, which is `settings.$group`. Each option
/// is written as for `rows!`, with its field's type, and with `[paths]` if it names files. Fields
/// that are not options go into a final `also { .. }` block.
///
/// An option that is not set is not sent, and an unknown one is refused. So two releases work
/// together for as long as no option is used that one of them lacks.
macro_rules! group {
    ($(#[$doc:meta])* $struct:ident in $group:ident, $defaults:expr; $(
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
            const ROWS: &[Row] = rows!($defaults; $(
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
