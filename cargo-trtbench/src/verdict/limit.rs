//! Limits such as `p50=+1%` and `p99=2ms`.

use std::str::FromStr;

use trtbench_protocol::error::{Context, Error, Result, bail};
use trtbench_protocol::units::parse_share;

use super::metric::{Better, Metric, OUTPUTS, Unit};

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub metric: Metric,
    /// Whether `bound` is a share of the baseline's value, rather than a value.
    pub relative: bool,
    pub bound: f64,
    pub higher_is_better: bool,
    /// As it was written.
    pub text: String,
}

impl Limit {
    /// A limit that lets a metric get worse by this share of the old value.
    pub fn on_change(metric: Metric, share: f64) -> Self {
        let higher_is_better = metric.better != Better::Lower;
        let text = format!(
            "{metric}={}{}%",
            if higher_is_better { '-' } else { '+' },
            (share * 1e6).round() / 1e4
        );
        Self { metric, relative: true, bound: share, higher_is_better, text }
    }

    /// Reads them all. A later one replaces an earlier one of the same metric and kind.
    pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<Vec<Self>> {
        let mut limits: Vec<Self> = Vec::new();
        for text in texts {
            let limit: Self = text.parse()?;
            limits.retain(|earlier| !earlier.is_like(&limit));
            limits.push(limit);
        }
        Ok(limits)
    }

    pub fn needs_old_side(&self) -> bool {
        self.relative || self.metric.is(&OUTPUTS)
    }

    /// Whether a value lies beyond this absolute limit.
    pub fn is_broken_by(&self, value: f64) -> bool {
        if self.higher_is_better { value < self.bound } else { value > self.bound }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.metric == other.metric && self.relative == other.relative
    }

    fn parse(text: &str) -> Result<Self> {
        let Some(at) = text.find(['=', '<', '>']) else {
            bail!("it has no value"; "write it like `p50=+1%` or `p99=2ms`");
        };
        let metric: Metric = text[..at].trim().parse()?;
        let value = text[at + 1..].trim_start_matches('=').trim();
        let relative = metric.unit != Unit::Distance
            && value.ends_with('%')
            && (value.starts_with(['+', '-']) || !metric.unit.is_share());
        let stated = match (&text[at..=at], value.chars().next()) {
            (_, Some(sign @ ('+' | '-'))) if relative => Some(sign == '-'),
            ("=", _) => None,
            (sign, _) => Some(sign == ">"),
        };
        let declared = match metric.better {
            Better::Higher => Some(true),
            Better::Lower => Some(false),
            Better::AsTheLimitSays => None,
        };
        let higher_is_better = match (stated, declared) {
            (Some(stated), Some(known)) if stated != known => {
                let (way, sign) = if known { ("falls", '-') } else { ("rises", '+') };
                bail!("`{metric}` gets worse as it {way}"; "write it like `{metric}={sign}1%`")
            }
            (None, None) => {
                bail!("it does not say which way is worse"; "write it like `{metric}>0.9`, `{metric}<0.1` or `{metric}=-1%`")
            }
            (stated, known) => stated.or(known) == Some(true),
        };
        let bound = match parse_share(value) {
            Some(share) if relative => share.abs(),
            None if relative => bail!("`{value}` is not a percentage"),
            _ => metric
                .unit
                .parse(value)
                .or_help("write a change like `+1%`, or a value with its unit")?,
        };
        Ok(Self { metric, relative, bound, higher_is_better, text: text.trim().to_owned() })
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
            text.parse::<Limit>().map(|it| (it.relative, it.bound, it.higher_is_better))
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
