//! Parses limits such as `p50=+1%` and `p99=2ms`.

use std::str::FromStr;

use trtbench_protocol::error::{Context, Error, Result, bail};
use trtbench_protocol::units::parse_share;

use super::metric::{Better, Metric, OUTPUTS, Unit};

/// A bound on one metric: either on its value, or on its change since the baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub metric: Metric,
    /// Whether `bound` is a share of the baseline's value, rather than a value.
    pub relative: bool,
    /// How much worse the metric may get, or else its worst allowed value in its own unit.
    pub bound: f64,
    pub higher_is_better: bool,
    /// The limit as the user wrote it.
    pub text: String,
}

impl Limit {
    /// A limit that lets a metric get worse by this share of the old value.
    pub fn on_change(metric: Metric, share: f64) -> Self {
        let higher_is_better = metric.better != Better::Lower;
        let sign = if higher_is_better { '-' } else { '+' };
        let percent = (share * 1e6).round() / 1e4;
        let text = format!("{metric}={sign}{percent}%");
        Self { metric, relative: true, bound: share, higher_is_better, text }
    }

    /// Parses a list of limits. A later limit replaces an earlier one that [`Self::is_like`] it.
    pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Vec<Self>> {
        let mut limits: Vec<Self> = Vec::new();
        for text in texts {
            let limit: Self = text.parse()?;
            limits.retain(|earlier| !earlier.is_like(&limit));
            limits.push(limit);
        }
        Ok(limits)
    }

    /// Whether this limit can be checked only in a comparison.
    pub fn needs_old_side(&self) -> bool {
        self.relative || self.metric.is(&OUTPUTS)
    }

    /// Whether a value lies beyond this absolute limit.
    pub fn is_broken_by(&self, value: f64) -> bool {
        if self.higher_is_better { value < self.bound } else { value > self.bound }
    }

    /// Whether both limits are on the same metric, and both are relative or both absolute.
    pub fn is_like(&self, other: &Self) -> bool {
        self.metric == other.metric && self.relative == other.relative
    }

    fn parse(text: &str) -> Result<Self> {
        let Some(position) = text.find(['=', '<', '>']) else {
            bail!("it has no value"; "write it like `p50=+1%` or `p99=2ms`");
        };
        let metric: Metric = text[..position].trim().parse()?;
        let operator = &text[position..=position];
        let value = text[position + 1..].trim_start_matches('=').trim();
        let has_sign = value.starts_with(['+', '-']);
        // For a metric that is itself a share, as in `top1=75%`, only a sign marks a change. A
        // distance between two sides is a change already.
        let relative = metric.unit != Unit::Distance
            && value.ends_with('%')
            && (has_sign || !metric.unit.is_share());
        let stated_direction = if relative && has_sign {
            Some(value.starts_with('-'))
        } else if operator == "=" {
            None
        } else {
            Some(operator == ">")
        };
        let higher_is_better = is_higher_better(&metric, stated_direction)?;
        let bound = if relative {
            let Some(share) = parse_share(value) else { bail!("`{value}` is not a percentage") };
            share.abs()
        } else {
            let help = "write a change like `+1%`, or a value with its unit";
            metric.unit.parse(value).or_help(help)?
        };
        Ok(Self { metric, relative, bound, higher_is_better, text: text.trim().to_owned() })
    }
}

/// Decides whether higher values of a metric are better. `stated` is what the limit's sign or
/// operator implies, and must agree with the metric's own direction if it has one.
fn is_higher_better(metric: &Metric, stated: Option<bool>) -> Result<bool> {
    match (&metric.better, stated) {
        (Better::Higher, Some(false)) => {
            bail!("`{metric}` gets worse as it falls"; "write it like `{metric}=-1%`")
        }
        (Better::Lower, Some(true)) => {
            bail!("`{metric}` gets worse as it rises"; "write it like `{metric}=+1%`")
        }
        (Better::Higher, _) => Ok(true),
        (Better::Lower, _) => Ok(false),
        (Better::AsTheLimitSays, Some(stated)) => Ok(stated),
        (Better::AsTheLimitSays, None) => bail!(
            "it does not say whether higher or lower values are worse";
            "write it like `{metric}>0.9`, `{metric}<0.1` or `{metric}=-1%`"
        ),
    }
}

impl FromStr for Limit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).context(format_args!("cannot read the limit `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_limit_is_a_change_or_a_value_in_the_metrics_own_direction() {
        let read = |text: &str| {
            text.parse::<Limit>().map(|limit| (limit.relative, limit.bound, limit.higher_is_better))
        };
        assert_eq!(read("p50=+1%"), Ok((true, 0.01, false)));
        assert_eq!(read("P99 = 2ms"), Ok((false, 2e6, false)));
        assert_eq!(read("throughput=2%"), Ok((true, 0.02, true)));
        assert_eq!(read("memory<=1KiB"), Ok((false, 1024.0, false)));
        assert_eq!(read("top1=75%"), Ok((false, 0.75, true)));
        assert_eq!(read("metric:loss<-0.5"), Ok((false, -0.5, false)));
        assert_eq!(read("outputs=+1%"), Ok((false, 0.01, false)));
        for wrong in [
            "outputs=-1%",
            "p50",
            "p51=+1%",
            "p50=-1%",
            "p50=2",
            "p50=+x%",
            "top1=75",
            "throughput=+1%",
            "metric:a=1",
            "p50=+nan%",
        ] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    proptest! {
        #[test]
        fn any_text_is_a_finite_limit_or_an_error(text in "(p50|top1|memory|metric:é|)[=<>]{0,2}[-+0-9.eµmsGiB% ]{0,8}") {
            prop_assert!(text.parse::<Limit>().ok().is_none_or(|limit| limit.bound.is_finite()));
        }
    }
}
