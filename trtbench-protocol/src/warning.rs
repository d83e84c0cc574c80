//! Warnings, which tell the user something about a result without failing the benchmark.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of a warning, for programs. Its text is for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    AlreadyConverted,
    AttentionWrittenOut,
    CalibratedOnInputs,
    ConvertedInput,
    DataDependentSize,
    Disturbed,
    DoubtfulMemory,
    EqualRequests,
    FewRuns,
    FlawedRecipe,
    GuessedBatch,
    IdleLimit,
    Inaccurate,
    KeptInFp32,
    LateStarts,
    Leak,
    MostlyUnconverted,
    NoGpuWork,
    NoGraph,
    NoLayers,
    NodesOnCpu,
    NodesOnOtherProvider,
    NotRun,
    OpenSizes,
    OtherCompiler,
    OtherTokens,
    ProcessLeftOut,
    ReplacedShape,
    StateNotShared,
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

/// A warning, with a code for programs and a text for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub code: WarningCode,
    pub text: String,
}

impl WarningCode {
    /// Makes a warning of this kind with the given text.
    pub fn says(self, text: impl Into<String>) -> Warning {
        Warning { code: self, text: text.into() }
    }
}

impl Warning {
    /// The warning for GPU times that were taken without the gate, which holds a stream back until
    /// the host has queued all work.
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

/// Serializes a `#[serde(flatten)]` list of warnings as two lists: the texts in `warnings`, and
/// their codes in `warning_codes`.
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

    pub fn serialize<S: Serializer>(all: &[Warning], serializer: S) -> Result<S::Ok, S::Error> {
        let warnings = all.iter().map(|warning| warning.text.clone()).collect();
        let warning_codes = all.iter().map(|warning| warning.code).collect();
        Lists { warnings, warning_codes }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Warning>, D::Error> {
        let Lists { warnings, warning_codes } = Lists::deserialize(deserializer)?;
        // Files of earlier releases may have texts without codes.
        let mut codes = warning_codes.into_iter();
        let with_code = |text: String| codes.next().unwrap_or(WarningCode::Other).says(text);
        Ok(warnings.into_iter().map(with_code).collect())
    }
}
