//! What a reader should know about a result, although it is no fault.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of a warning, for programs. Its text is for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    AlreadyConverted,
    ConvertedInput,
    DataDependentSize,
    Disturbed,
    DoubtfulMemory,
    FewRuns,
    GuessedBatch,
    IdleLimit,
    KeptInFp32,
    LateStarts,
    NoGpuWork,
    NoGraph,
    NoLayers,
    NodesOnCpu,
    NodesOnOtherProvider,
    OtherCompiler,
    OtherTokens,
    ProcessLeftOut,
    ReplacedShape,
    Step,
    Ungated,
    Unrepeatable,
    Unsettled,
    UnsteadyBaseline,
    UnusedOption,
    Unwatched,
    VaryingShapes,
    /// Any other, such as a code of a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub code: WarningCode,
    pub text: String,
}

impl WarningCode {
    pub fn says(self, text: impl Into<String>) -> Warning {
        Warning { code: self, text: text.into() }
    }
}

impl Warning {
    pub fn ungated() -> Self {
        WarningCode::Ungated.says(
            "ungated: the work waits for the GPU or overfills the launch queue, or the driver cannot hold a stream, so the time includes waits for the host",
        )
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Stores a flattened list as two: the texts in `warnings`, and their codes in `warning_codes`.
pub mod two_lists {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Warning, WarningCode};

    #[derive(Default, Serialize, Deserialize)]
    #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
    #[serde(default)]
    pub struct Lists {
        /// The texts are for people, and may change.
        warnings: Vec<String>,
        /// The kind of each of `warnings`, for programs.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        warning_codes: Vec<WarningCode>,
    }

    pub fn serialize<S: Serializer>(all: &[Warning], to: S) -> Result<S::Ok, S::Error> {
        let (warnings, warning_codes) = all.iter().map(|it| (it.text.clone(), it.code)).unzip();
        Lists { warnings, warning_codes }.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Warning>, D::Error> {
        let Lists { warnings, warning_codes } = Lists::deserialize(from)?;
        let mut codes = warning_codes.into_iter();
        let coded = |text: String| codes.next().unwrap_or(WarningCode::Other).says(text);
        Ok(warnings.into_iter().map(coded).collect())
    }
}
