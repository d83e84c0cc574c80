//! Leaves the padding of sentences out when outputs are compared.
//!
//! A model's outputs at a padded position mean nothing, and nothing holds them close to the reference's.

use trtbench_protocol::job::Traits;
use trtbench_protocol::spec::LOGITS_OF_EACH_TOKEN;
use trtbench_protocol::tensor::Tensor;

use super::judge::tiers::is_ordinary;

/// The found and the expected tensor of the output `name`, with zeros at the padded positions. Returns
/// `None` if there is nothing to leave out.
///
/// Values that are not finite stay, since they would survive a product with the mask. So does a value
/// that should be zero or masked: the model then marks its padding itself, and its callers may rely on that.
pub fn without_padding(
    name: &str,
    traits: &Traits,
    found: &Tensor,
    expected: &Tensor,
    mask: &Tensor,
) -> Option<(Tensor, Tensor)> {
    let (batch, heads, tokens, width) = match expected.shape[..] {
        // This output has a row for each generated token, and the mask is the prompt's.
        _ if name == LOGITS_OF_EACH_TOKEN => return None,
        [batch, tokens] if traits.per_token => (batch, 1, tokens, 1),
        [batch, tokens, width] => (batch, 1, tokens, width),
        [batch, heads, tokens, width] if name.starts_with("present") => {
            (batch, heads, tokens, width)
        }
        _ => return None,
    };
    let shown = mask.to_f64();
    let has_rows_of_tokens = expected.dtype.is_float()
        && found.shape == expected.shape
        && mask.shape[..] == [batch, tokens];
    let marks_padding = shown.contains(&0.0)
        && shown.contains(&1.0)
        && shown.iter().all(|&value| value == 0.0 || value == 1.0);
    if !has_rows_of_tokens || !marks_padding {
        return None;
    }
    let is_padding = |index: usize| {
        let row = index / width;
        let item = row / (heads * tokens);
        shown[item * tokens + row % tokens] == 0.0
    };
    let cleared = |tensor: &Tensor| {
        let values = tensor.values().zip(expected.values()).enumerate();
        let values = values.map(|(index, (value, wanted))| {
            let is_marked = wanted == 0.0 || !is_ordinary(wanted);
            if is_padding(index) && value.is_finite() && !is_marked { 0.0 } else { value }
        });
        Tensor::from_values(tensor.dtype, tensor.shape.clone(), values).ok()
    };
    cleared(found).zip(cleared(expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is left of an output that is 7 throughout, where the first of two tokens is padding.
    fn left_of(name: &str, shape: &[usize], expected: f32) -> Option<Vec<f64>> {
        let filled = |value: f32| Tensor::new(shape, &vec![value; shape.iter().product()]).unwrap();
        let mask = Tensor::new(&[1, 2], &[0_i64, 1]).unwrap();
        let (found, _) =
            without_padding(name, &Traits::default(), &filled(7.0), &filled(expected), &mask)?;
        Some(found.to_f64())
    }

    #[test]
    fn padding_is_left_out_of_states_and_caches_unless_the_model_clears_it() {
        assert_eq!(left_of("states", &[1, 2, 1], 1.0).unwrap(), [0.0, 7.0]);
        assert_eq!(left_of("states", &[1, 2, 1], 0.0).unwrap(), [7.0, 7.0]);
        assert_eq!(left_of("states", &[1, 2, 1], -1e4).unwrap(), [7.0, 7.0]);
        assert_eq!(left_of("embedding", &[1, 2], 1.0), None);
        assert_eq!(left_of("present.0.key", &[1, 2, 2, 1], 1.0).unwrap(), [0.0, 7.0, 0.0, 7.0]);
        assert_eq!(left_of("picture", &[1, 2, 2, 1], 1.0), None);
    }

    #[test]
    fn generated_tokens_are_no_padding_though_they_are_as_many_as_the_prompts() {
        assert_eq!(left_of(LOGITS_OF_EACH_TOKEN, &[1, 2, 1], 1.0), None);
    }
}
