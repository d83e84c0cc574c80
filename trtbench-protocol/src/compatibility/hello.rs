//! Reads the first line of a worker of any release.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Result, bail};
use crate::request::{Hello, PROTOCOL};

/// The options of the first release, whose workers do not list their options.
const FIRST_OPTIONS: &str = "backend precision batch dim shape min-shape opt-shape max-shape launch \
    input value range generated-sets seed resize normalize keep-fp32 calibration calibrator \
    workspace-size optimization-level aux-streams target-gpu plugin threads provider-option \
    reference tolerance task labels no-accuracy streams cold-l2 idle-gap limit \
    checkpoint weights random-weights opset framework-option";

/// The fields that are the same in every version of the protocol.
#[derive(Deserialize)]
struct Versions {
    protocol: u32,
    version: String,
}

/// Decodes a worker's first line, after checking that this release speaks its protocol.
pub fn read_hello(line: &[u8]) -> Result<Hello> {
    let fields: Value = serde_json::from_slice(line)?;
    let Versions { protocol, version } = Versions::deserialize(&fields)?;
    if !(1..=PROTOCOL).contains(&protocol) {
        bail!(
            "the bench binary has trtbench-runtime {version} (protocol {protocol}), and this is version {} (protocol {PROTOCOL})",
            env!("CARGO_PKG_VERSION");
            "update the older one: `cargo update trtbench-runtime`, or install cargo-trtbench again"
        );
    }
    let mut hello = Hello::deserialize(&fields)?;
    if fields.get("options").is_none() {
        hello.options = Some(FIRST_OPTIONS.split_whitespace().map(str::to_owned).collect());
    }
    Ok(hello)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(more_fields: &str) -> Option<Vec<String>> {
        let line = format!(r#"{{"protocol":1,"version":"0.1.0","backends":[]{more_fields}}}"#);
        read_hello(line.as_bytes()).unwrap().options
    }

    #[test]
    fn a_worker_that_lists_no_options_has_those_of_the_first_release() {
        let first = options("").unwrap();
        assert!(first.contains(&"aux-streams".to_owned()) && !first.contains(&"rate".to_owned()));
        assert_eq!(options(r#","options":["rate"]"#).unwrap(), ["rate"]);
        assert_eq!(options(r#","options":null"#), None);
    }

    #[test]
    fn a_later_protocol_is_refused_by_its_version() {
        let error = read_hello(br#"{"protocol":2,"version":"9.0.0"}"#).unwrap_err();
        assert!(error.message().contains("trtbench-runtime 9.0.0 (protocol 2)"));
    }
}
