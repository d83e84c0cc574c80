//! The options of the framework backends.

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::FrameworkOptions;
use trtbench_runtime::client::machine_has_gpu;

const SWITCH: &[&str] = &["true", "false"];
/// Each with its values, unless it takes any.
const KNOWN: [(&str, &[&str]); 9] = [
    ("device", &["cpu", "gpu"]),
    ("dtypes", &[]),
    ("channels-last", SWITCH),
    ("mode", &["default", "max-autotune-no-cudagraphs"]),
    ("ir", &["dynamo", "torch_compile", "torchscript"]),
    ("min-block-size", &[]),
    ("truncate-64-bit", SWITCH),
    ("onednn", SWITCH),
    ("tensorrt", SWITCH),
];

pub fn check_options(framework: &FrameworkOptions) -> Result<()> {
    for (key, value) in &framework.options {
        let Some((_, values)) = KNOWN.iter().find(|(known, _)| known == key) else {
            bail!("unknown framework option `{key}`"; "use one of {}", quoted(KNOWN.map(|(key, _)| key)));
        };
        if !values.is_empty() && !values.contains(&value.as_str()) {
            bail!("the framework option `{key}` cannot be `{value}`"; "use one of {}", quoted(*values));
        }
        if key == "min-block-size" && value.parse::<u32>().is_err() {
            bail!("`{value}` is not a block size"; "give a number of operators");
        }
    }
    if framework.random_weights && (framework.checkpoint.is_some() || framework.weights.is_some()) {
        bail!("both random weights and real ones are asked for"; "leave one out");
    }
    Ok(())
}

/// On a machine with a GPU, the CPU is used only when it is asked for.
pub fn clock(framework: &FrameworkOptions) -> Clock {
    let option = |key: &str| framework.options.get(key).map(String::as_str);
    let on_gpu = option("device")
        .map_or(machine_has_gpu() || option("tensorrt") == Some("true"), |device| device == "gpu");
    if on_gpu { Clock::CudaEvents } else { Clock::Wall }
}
