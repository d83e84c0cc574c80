//! The file that `tune` writes: how to convert and build a model, to be applied with no search.

use std::path::Path;

use serde::{Deserialize, Serialize};
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::spec::{
    Calibrator, Declaration, Declared, Precision, Source, Spec, options,
};

pub const VERSION: u32 = 1;
/// The first line of every recipe that `tune` writes.
pub const HEADING: &str = "# From `cargo trtbench tune`. Apply it with `--recipe` or `b.recipe`.\n";
/// The options that `builder` may set.
const BUILDER: [&str; 4] =
    ["aux-streams", "optimization-level", "provider-option", "workspace-size"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Recipe {
    pub version: u32,
    /// Why `tune` does not vouch for this recipe. A recipe that passed every check has no flaw.
    pub flaw: Option<Flaw>,
    pub precision: Precision,
    /// The one that it was timed on, and that `builder` is for. An emulation has none.
    pub backend: Option<Backend>,
    /// Whether it was tuned on generated inputs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated_inputs: bool,
    /// Without calibration data, no accuracy check would hold it to its tolerance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_calibration: bool,
    /// As for the flag, like the next two.
    pub calibrator: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerance: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keep_fp32: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unquantised: Vec<String>,
    /// Whether products of two activations are quantised too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attention: bool,
    pub smooth: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fold: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<String>,
    /// Each is an option's name, a space and its value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builder: Vec<String>,
}

/// How a search ended short of a confirmed result, from the lesser flaw to the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// The candidate kept the budget as far as it was checked, but the checks did not finish.
    Unconfirmed,
    /// The candidate broke a tolerance or a limit.
    OverBudget,
}

impl Flaw {
    /// The flaw in words that can follow "is".
    pub fn description(self) -> &'static str {
        match self {
            Self::Unconfirmed => "not yet confirmed",
            Self::OverBudget => "over budget",
        }
    }
}

impl Recipe {
    pub fn plain(precision: Precision, backend: Backend) -> Self {
        let (tolerance, keep_fp32, unquantised, fold, rewrites, builder) = Default::default();
        Self {
            version: VERSION,
            flaw: None,
            precision,
            backend: Some(backend),
            generated_inputs: false,
            needs_calibration: false,
            calibrator: None,
            tolerance,
            keep_fp32,
            unquantised,
            attention: false,
            smooth: None,
            fold,
            rewrites,
            builder,
        }
    }

    pub fn set_calibrator(&mut self, method: Option<Calibrator>) {
        self.calibrator = method.map(|method| match method {
            Calibrator::Percentile(share) => format!("percentile={share}"),
            other => format!("{other:?}").to_lowercase(),
        });
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let read = || {
            let text = files::read_text(path, "the file")?;
            let Versioned { version } = toml_edit::de::from_str(&text)?;
            if version != VERSION {
                bail!("it has version {version}, and this trtbench reads version {VERSION}"; "update trtbench");
            }
            let recipe: Self = toml_edit::de::from_str(&text)?;
            if recipe.smooth.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
                bail!("`smooth` must be from 0 to 1");
            }
            crate::rewrite::check_names(&recipe.rewrites)?;
            recipe.layer(true).map(|_| recipe)
        };
        read()
            .context(format_args!("cannot read the recipe `{}`", path.display()))
            .or_help("make it again with `cargo trtbench tune`")
    }

    pub fn text(&self) -> Result<String> {
        let caution = self.flaw.map(|flaw| format!("# This result is {}.\n", flaw.description()));
        let keys = toml_edit::ser::to_string_pretty(self)?;
        Ok(format!("{HEADING}{}{keys}", caution.unwrap_or_default()))
    }

    /// What it has of the ordinary options.
    fn layer(&self, with_builder: bool) -> Result<Declaration> {
        let mut layer = Declaration::default();
        let mut set = |name: &str, value: &str| {
            options::find(name)
                .map_or(Ok(()), |option| option.read(&mut layer, value, Path::new("")))
        };
        self.calibrator.iter().try_for_each(|it| set("calibrator", it))?;
        self.tolerance.iter().try_for_each(|it| set("tolerance", it))?;
        self.keep_fp32.iter().try_for_each(|it| set("keep-fp32", it))?;
        for setting in self.builder.iter().filter(|_| with_builder) {
            let known = setting.split_once(' ').filter(|(name, _)| BUILDER.contains(name));
            let (name, value) =
                known.ok_or_else(|| error!("`{setting}` is no builder option with a value"))?;
            set(name, value)?;
        }
        Ok(layer)
    }

    /// Reads a declaration's recipe, and adds its precision and backend to the lists. A fault in it
    /// fails the declaration.
    pub fn declared(declared: &mut Declared, base: &Path) -> Option<Self> {
        let settings = &declared.declaration.settings;
        let path = base.join(settings.conversion.recipe.as_ref()?);
        let read = match settings.source {
            None | Some(Source::Engine(_)) => {
                Err(error!("a recipe needs a model to convert"; "name one with `model`"))
            }
            Some(_) => Self::read(&path),
        };
        let recipe = declared.record(read)?;
        let declaration = &mut declared.declaration;
        if !declaration.precisions.contains(&recipe.precision) {
            declaration.precisions.push(recipe.precision);
        }
        if declaration.backends.is_empty() {
            declaration.backends.extend(recipe.backend);
        }
        Some(recipe)
    }

    /// Changes a benchmark of its precision. What that sets itself wins.
    pub fn apply(&self, spec: &mut Spec) -> Result<()> {
        if spec.precision != Some(self.precision) || spec.backend.is_none_or(Backend::is_framework)
        {
            spec.settings.conversion.recipe = None;
            return Ok(());
        }
        let layer = self.layer(spec.backend == self.backend).unwrap_or_default();
        let mut own =
            Declaration { settings: std::mem::take(&mut spec.settings), ..Declaration::default() };
        for option in layer.options() {
            let mut merged = layer.clone();
            if option.is_set(&own) {
                option.merge(&mut merged, &own);
            }
            option.merge(&mut own, &merged);
        }
        spec.settings = own.settings;
        let conversion = &mut spec.settings.conversion;
        conversion.keep_fp32.sort();
        conversion.keep_fp32.dedup();
        (conversion.fold, conversion.smooth, conversion.unquantised) =
            (self.fold.clone(), self.smooth, self.unquantised.clone());
        (conversion.attention, conversion.rewrites) = (self.attention, self.rewrites.clone());
        if self.needs_calibration && conversion.calibration.is_empty() && !conversion.from_body {
            bail!(
                "the recipe was tuned with calibration data, and none is given";
                "give the same with --calibration or `b.calibration`"
            );
        }
        Ok(())
    }
}
