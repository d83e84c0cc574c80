//! Chooses tokens from logits, and stores the reference's choices.

use std::path::Path;

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Decoder, Prepared};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder, write_set};
use trtbench_protocol::tensor::{DType, Shape, Tensor, TensorSet};

/// The token of each row of the batch, for each step.
#[derive(Clone, Default, PartialEq)]
pub struct Tokens(pub Vec<Vec<i64>>);

impl Tokens {
    /// Stores the tokens of the input set at `index`.
    pub fn write(&self, folder: &Path, index: usize) -> Result<()> {
        let shape = [self.0.len(), self.0.first().map_or(0, Vec::len)];
        let set = vec![("tokens".to_owned(), Tensor::new(&shape, &self.0.concat())?)];
        write_set(&set_folder(folder, index), TensorRole::Output, &set)
    }

    /// The tokens that the reference chose after the prompt at `index`, if there is a reference.
    pub fn of_reference(prepared: &Prepared, index: usize) -> Result<Option<Self>> {
        let folder = prepared.reference.as_ref().and_then(|reference| reference.tokens.as_ref());
        let Some(folder) = folder else { return Ok(None) };
        let set = read_set(&set_folder(folder, index), TensorRole::Output)?;
        let Some((_, tensor)) = set.first() else {
            bail!("the reference's tokens are gone from `{}`", folder.display(); "run the benchmark again");
        };
        let tokens: Vec<i64> = tensor.values().map(|token| token as i64).collect();
        Ok(Some(Self(tokens.chunks(tensor.shape[1].max(1)).map(<[i64]>::to_vec).collect())))
    }

    /// The tokens to feed where the logits of each step are checked: the reference's, or else the prompt's
    /// own again. An engine that followed its own choices could not be compared after one near tie.
    pub fn to_feed(
        prepared: &Prepared,
        decoder: &Decoder,
        index: usize,
        prompt: &TensorSet,
    ) -> Result<Self> {
        if let Some(tokens) = Self::of_reference(prepared, index)? {
            return Ok(tokens);
        }
        let (_, ids) = &prompt[decoder.ids];
        let values = ids.to_f64();
        let rows = values.chunks(ids.shape[1]);
        let step = |step: usize| rows.clone().map(|row| row[step % row.len()] as i64).collect();
        Ok(Self((0..decoder.tokens).map(step).collect()))
    }

    /// The tokens of the batch's first row.
    pub fn first_row(&self) -> Vec<i64> {
        self.0.iter().map(|step| step[0]).collect()
    }
}

/// The logits of each row's last position, as `[batch, 1, words]`.
pub fn last_logits(logits: &Tensor) -> Result<Tensor> {
    let (&[batch @ (1..), .., words @ (1..)], false) = (logits.shape(), logits.data.is_empty())
    else {
        bail!("`logits` has the shape {}, and not [batch, tokens, words]", logits.shape);
    };
    let rows = logits.data.chunks(logits.data.len() / batch);
    let last = rows.map(|row| &row[row.len() - words * logits.dtype.size()..]);
    Tensor::from_bytes(logits.dtype, Shape(vec![batch, 1, words]), Vec::from_iter(last).concat())
}

/// The likeliest token of each row, given the result of [`last_logits`].
pub fn likeliest_tokens(last: &Tensor) -> Result<Vec<i64>> {
    (0..last.shape[0]).map(|row| Ok(likeliest_token(&last.rows(row, 1)?))).collect()
}

/// The index of the highest score. Of equal scores, the first wins.
pub fn likeliest_token(scores: &Tensor) -> i64 {
    // The search counts towards a token's time, and `values` is six times slower than `iter_floats`.
    match scores.dtype {
        DType::Float32 => argmax(scores.iter_floats().map(f64::from)),
        _ => argmax(scores.values()),
    }
}

fn argmax(scores: impl Iterator<Item = f64>) -> i64 {
    let mut best_index = 0;
    let mut best_score = f64::NEG_INFINITY;
    for (index, score) in (0..).zip(scores) {
        if score > best_score {
            best_index = index;
            best_score = score;
        }
    }
    best_index
}
