//! Scores embeddings: by the cosine similarity of each pooled vector with the reference's, and by
//! the share of items that keep their nearest neighbour.

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::tensor::Tensor;

use super::scorer::{COLLAPSE_SHARE, Item, Metrics, Scorer, TaskResult, long_axis_count};

/// An item's nearest neighbour is searched in a block of this many items, to bound time and memory.
const BLOCK_ITEMS: usize = 1024;
/// With fewer items, changed neighbours do not count as a collapse.
const MIN_ITEMS_FOR_COLLAPSE: usize = 8;

#[derive(Default)]
pub struct EmbeddingScorer {
    item_count: usize,
    cosine_sum: f64,
    /// The number of items in the finished blocks that keep their nearest neighbour.
    kept_count: usize,
    /// The engine's unit vectors for the latest `BLOCK_ITEMS` items. A new one replaces the oldest.
    found: Vec<Vec<f32>>,
    /// The reference's unit vectors for the same items.
    expected: Vec<Vec<f32>>,
}

impl EmbeddingScorer {
    /// How many of the first `count` stored items keep their nearest neighbour.
    fn count_kept(&self, count: usize) -> usize {
        (0..count).filter(|&item| self.keeps_neighbour(item)).count()
    }

    /// Whether an item's nearest neighbour in the engine's vectors is also nearest in the reference.
    fn keeps_neighbour(&self, item: usize) -> bool {
        let Some((neighbour, _)) = nearest_neighbour(&self.found, item) else { return false };
        let Some((_, least_distance)) = nearest_neighbour(&self.expected, item) else {
            return false;
        };
        // Distances are compared, and not indices, because duplicate items are equally near.
        let distance = squared_distance(&self.expected[item], &self.expected[neighbour]);
        distance <= least_distance * (1.0 + 1e-5)
    }
}

impl Scorer for EmbeddingScorer {
    fn add(&mut self, item: &Item) -> Result<()> {
        let found = normalise(&pool(&item.found, item.mask.as_ref())?);
        let expected = normalise(&pool(&item.expected, item.expected_mask.as_ref())?);
        let cosine = dot_product(&found, &expected).clamp(-1.0, 1.0);
        // Rounding leaves the cosine of two equal vectors just under 1.
        self.cosine_sum += if cosine > 0.0 && found == expected { 1.0 } else { cosine };
        if self.item_count < BLOCK_ITEMS {
            self.found.push(found);
            self.expected.push(expected);
        } else {
            self.found[self.item_count % BLOCK_ITEMS] = found;
            self.expected[self.item_count % BLOCK_ITEMS] = expected;
        }
        self.item_count += 1;
        if self.item_count.is_multiple_of(BLOCK_ITEMS) {
            self.kept_count += self.count_kept(BLOCK_ITEMS);
        }
        Ok(())
    }

    fn finish(&mut self) -> TaskResult {
        let cosine = self.cosine_sum / self.item_count.max(1) as f64;
        let mut metrics = Metrics::from([("cosine".to_owned(), cosine)]);
        let mut collapsed = (cosine < COLLAPSE_SHARE).then(|| format!("the cosine is {cosine:.4}"));

        // Two items are always each other's neighbour, so the metric needs at least three.
        let count = self.item_count;
        if count > 2 {
            // The items of an unfinished block are searched together with the ones before them.
            let kept = self.kept_count + self.count_kept(count % BLOCK_ITEMS);
            metrics.insert("neighbours_agreement".to_owned(), kept as f64 / count as f64);
            let most_changed = (kept as f64) < COLLAPSE_SHARE * count as f64;
            if collapsed.is_none() && count >= MIN_ITEMS_FOR_COLLAPSE && most_changed {
                collapsed =
                    Some(format!("only {kept} of {count} items keep their nearest neighbour"));
            }
        }
        TaskResult { metrics, collapsed }
    }
}

/// Reduces one item's output to a vector: the sum over its tokens, or over a feature map's
/// positions. Once it is normalised, the sum equals the mean.
fn pool(item: &Tensor, mask: Option<&Tensor>) -> Result<Vec<f64>> {
    let values = item.to_f64();
    if values.is_empty() {
        bail!("the output is empty, so it holds no embedding");
    }
    if long_axis_count(item) <= 1 {
        return Ok(values);
    }
    match item.shape[..] {
        [1, _, width] | [_, width] => Ok(sum_tokens(&values, width, mask)),
        [1, _, height, width] => {
            Ok(values.chunks(height * width).map(|channel| channel.iter().sum()).collect())
        }
        _ => bail!(
            "an embedding must be [batch, width], [batch, tokens, width] or [batch, channels, height, width], but one item of the output has the shape {}",
            item.shape
        ),
    }
}

/// Adds up the vectors of all tokens. If the mask has one value for each token, padding is left out.
fn sum_tokens(values: &[f64], width: usize, mask: Option<&Tensor>) -> Vec<f64> {
    let token_count = values.len() / width;
    let mask = mask.map(Tensor::to_f64).filter(|mask| mask.len() == token_count);
    let mut sums = vec![0.0; width];
    for (index, token) in values.chunks(width).enumerate() {
        if mask.as_ref().is_some_and(|mask| mask[index] == 0.0) {
            continue;
        }
        for (sum, value) in sums.iter_mut().zip(token) {
            *sum += value;
        }
    }
    sums
}

/// Scales a vector to length 1. A vector whose length is zero or not finite becomes all zeros.
fn normalise(vector: &[f64]) -> Vec<f32> {
    let length = vector.iter().map(|value| value * value).sum::<f64>().sqrt();
    if !length.is_normal() {
        return vec![0.0; vector.len()];
    }
    vector.iter().map(|value| (value / length) as f32).collect()
}

fn dot_product(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum()
}

/// For unit vectors that nearly agree, the squared distance keeps more digits than the cosine does.
fn squared_distance(first: &[f32], second: &[f32]) -> f32 {
    // Eight separate sums let the compiler use vector instructions.
    let (first_chunks, first_rest) = first.as_chunks::<8>();
    let (second_chunks, second_rest) = second.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (first, second) in first_chunks.iter().zip(second_chunks) {
        for ((sum, x), y) in sums.iter_mut().zip(first).zip(second) {
            *sum += (x - y) * (x - y);
        }
    }
    let rest: f32 = first_rest.iter().zip(second_rest).map(|(x, y)| (x - y) * (x - y)).sum();
    sums.iter().sum::<f32>() + rest
}

/// Returns the index of the vector that is nearest to `vectors[item]`, and its squared distance.
fn nearest_neighbour(vectors: &[Vec<f32>], item: usize) -> Option<(usize, f32)> {
    (0..vectors.len())
        .filter(|&other| other != item)
        .map(|other| (other, squared_distance(&vectors[item], &vectors[other])))
        .min_by(|(_, first), (_, second)| first.total_cmp(second))
}
