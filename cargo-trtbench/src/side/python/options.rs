//! Checks the options of the PyTorch and Paddle backends.

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail, quoted};
use trtbench_protocol::spec::FrameworkOptions;
use trtbench_runtime::client::machine_has_gpu;

const BOOLEAN: &[&str] = &["true", "false"];
const ANY_VALUE: &[&str] = &[];

/// Each framework option, with the values that it accepts.
const KNOWN_OPTIONS: [(&str, &[&str]); 9] = [
    ("device", &["cpu", "gpu"]),
    ("dtypes", ANY_VALUE),
    ("channels-last", BOOLEAN),
    ("mode", &["default", "max-autotune-no-cudagraphs"]),
    ("ir", &["dynamo", "torch_compile", "torchscript"]),
    ("min-block-size", ANY_VALUE),
    ("truncate-64-bit", BOOLEAN),
    ("onednn", BOOLEAN),
    ("tensorrt", BOOLEAN),
];

pub fn check_options(framework: &FrameworkOptions) -> Result<()> {
    for (key, value) in &framework.options {
        check_option(key, value)?;
    }
    if framework.random_weights && (framework.checkpoint.is_some() || framework.weights.is_some()) {
        bail!(
            "both random weights and real ones are asked for";
            "leave out either `random-weights`, or `checkpoint` and `weights`"
        );
    }
    Ok(())
}

fn check_option(key: &str, value: &str) -> Result<()> {
    let Some(&(_, accepted)) = KNOWN_OPTIONS.iter().find(|(known, _)| *known == key) else {
        let keys = quoted(KNOWN_OPTIONS.map(|(known, _)| known));
        bail!("unknown framework option `{key}`"; "use one of {keys}");
    };
    if accepted != ANY_VALUE && !accepted.contains(&value) {
        bail!("the framework option `{key}` cannot be `{value}`"; "use one of {}", quoted(accepted));
    }
    if key == "min-block-size" && value.parse::<u32>().is_err() {
        bail!("`{value}` is not a block size"; "give a number of operators");
    }
    Ok(())
}

/// The clock that times a framework's backend. On a machine with a GPU, the model runs on the CPU
/// only when the option `device` says so.
pub fn clock(framework: &FrameworkOptions) -> Clock {
    let option = |key: &str| framework.options.get(key).map(String::as_str);
    let on_gpu = match option("device") {
        Some(device) => device == "gpu",
        None => machine_has_gpu() || option("tensorrt") == Some("true"),
    };
    if on_gpu { Clock::CudaEvents } else { Clock::Wall }
}
