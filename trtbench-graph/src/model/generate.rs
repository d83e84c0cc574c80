//! Generates input values from a seed, within a range that is valid for the graph.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Input, Usage};
use trtbench_protocol::spec::InputOptions;
use trtbench_protocol::tensor::{DType, Shape, Tensor};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Returns the tensor of `input` for the input set at `set_index`. The values are those that the
/// user listed, or else random values that do not depend on the model's other inputs.
pub fn generate(
    input: &Input,
    shape: &Shape,
    options: &InputOptions,
    set_index: usize,
) -> Result<Tensor> {
    let name = &input.name;
    let dtype = input.dtype;
    if let Some(values) = options.values.get(name) {
        return from_given_values(input, shape, values);
    }
    let (low, high) = match options.ranges.get(name) {
        Some(&range) => range,
        None => default_range(input)?,
    };
    if low > high || !dtype.holds(low) || !dtype.holds(high) {
        bail!(
            "{low} to {high} is not a range of values that `{input}` can hold";
            "give two {dtype} values, the lower first"
        );
    }

    let seed_text = format!("{set_index} {name}");
    let seed = xxh3_64_with_seed(seed_text.as_bytes(), options.seed.unwrap_or(0));
    let mut random = fastrand::Rng::with_seed(seed);
    let needs_integers = !dtype.is_float() || matches!(input.usage, Usage::Index(_));
    let values = std::iter::repeat_with(|| {
        if needs_integers {
            (low + random.f64() * (high - low + 1.0)).floor().min(high)
        } else {
            low + random.f64() * (high - low)
        }
    });
    Tensor::from_values(dtype, shape.clone(), values)
}

/// Returns the lowest and the highest value to generate for an input whose range is not set.
fn default_range(input: &Input) -> Result<(f64, f64)> {
    let dtype = input.dtype;
    let integer_limits = [f64::from(i32::MAX), 32_767.0, 255.0, 127.0, 1.0];
    let largest = integer_limits.into_iter().find(|&limit| dtype.holds(limit)).unwrap_or(1.0);
    let range = match input.usage {
        Usage::Shape => bail!(
            "the values of `{input}` decide shapes inside the model, so they cannot be made up";
            "pass the values with --value"
        ),
        _ if input.name.to_lowercase().contains("mask") => (1.0, 1.0),
        Usage::Index(rows) => (0.0, largest.min(rows as f64 - 1.0)),
        Usage::Positive if dtype.is_float() => (0.1, 1.0),
        Usage::Positive => (1.0, largest.min(9.0)),
        Usage::Data if dtype.is_float() => (-1.0, 1.0),
        Usage::Data if dtype == DType::Uint8 => (0.0, 255.0),
        Usage::Data if dtype == DType::Int8 => (-127.0, 127.0),
        // An input of wide integers is usually an index that could not be traced to its table. The
        // indices 0 and 1 are valid for nearly every table.
        Usage::Data => (0.0, 1.0),
    };
    Ok(range)
}

/// Makes a tensor from the values that the user listed. A single value fills the whole tensor.
fn from_given_values(input: &Input, shape: &Shape, values: &[f64]) -> Result<Tensor> {
    let count: usize = shape.iter().product();
    if values.len() != count && values.len() != 1 {
        bail!(
            "`{input}` takes {count} values, but {} are given", values.len();
            "give every value, or a single value to use for all elements"
        );
    }
    if let Some(value) = values.iter().find(|&&value| !input.dtype.holds(value)) {
        bail!("`{input}` cannot hold {value}"; "give only values of the type {}", input.dtype);
    }
    Tensor::from_values(input.dtype, shape.clone(), values.iter().copied().cycle())
}
