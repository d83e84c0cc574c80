//! Finds the stretch of a sequence in which one pattern repeats.

/// A pattern must come this often.
const MIN_REPEATS: usize = 3;
/// Set-up may take most of the time, as where a library tries out its algorithms, but the stretch must have
/// this share of the weight.
const MIN_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repetition {
    pub start: usize,
    pub end: usize,
    /// The length of the shortest pattern.
    pub period: usize,
}

/// The stretch of greatest weight, if there is one. `weights` has one number for each element.
pub fn find(sequence: &[usize], weights: &[u64]) -> Option<Repetition> {
    // The search starts from points that are spread evenly over the weight.
    const ANCHORS: u64 = 8;
    let total: u64 = weights.iter().sum();
    let mut weight_before = 0;
    let mut found = Vec::new();
    for (index, weight) in weights.iter().enumerate() {
        if weight_before * ANCHORS >= total * found.len() as u64 && found.len() < ANCHORS as usize {
            found.push(through(sequence, index));
        }
        weight_before += weight;
    }
    let weight_of = |stretch: &Repetition| weights[stretch.start..stretch.end].iter().sum::<u64>();
    let heaviest = found.into_iter().flatten().max_by_key(weight_of)?;
    (weight_of(&heaviest) as f64 >= MIN_SHARE * total as f64).then_some(heaviest)
}

/// The repetition that reaches furthest from `anchor`. The layers of one call repeat too, but only until
/// that call ends.
fn through(sequence: &[usize], anchor: usize) -> Option<Repetition> {
    let matches = prefix_matches(&sequence[anchor..]);
    let periods = (1..matches.len()).filter(|&period| matches[period] >= period);
    // Of equal reaches, `max_by_key` takes the last, and the multiples of a period all reach as far.
    let period = periods.rev().max_by_key(|&period| period + matches[period])?;
    let end = anchor + period + matches[period];
    let earlier =
        (0..anchor).rev().take_while(|&index| sequence[index] == sequence[index + period]);
    let start = anchor - earlier.count();
    (end - start >= MIN_REPEATS * period).then_some(Repetition { start, end, period })
}

/// For each position, how far the sequence from there agrees with its own start. This is the Z algorithm.
fn prefix_matches(sequence: &[usize]) -> Vec<usize> {
    let mut matches = vec![0; sequence.len()];
    let mut furthest = 0..0;
    for index in 1..sequence.len() {
        let mut length = 0;
        if furthest.contains(&index) {
            length = matches[index - furthest.start].min(furthest.end - index);
        }
        while sequence.get(index + length) == Some(&sequence[length]) {
            length += 1;
        }
        matches[index] = length;
        if index + length > furthest.end {
            furthest = index..index + length;
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_of_repeating_layers_is_found_between_any_set_up_and_tear_down() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut some = |most: usize, ids: std::ops::Range<usize>| {
                Vec::from_iter((0..random.usize(1..most)).map(|_| random.usize(ids.clone())))
            };
            let call = [vec![100], some(8, 0..5).repeat(12), some(4, 0..9)].concat();
            let calls = 4 + some(40, 0..1).len();
            let set_up = some(2 * call.len(), 0..50);
            let sequence = [set_up, call.repeat(calls), some(9, 50..60)].concat();
            let found = find(&sequence, &vec![1; sequence.len()]).unwrap();
            assert_eq!(
                (found.period, (found.end - found.start) / found.period),
                (call.len(), calls)
            );
        }
    }

    #[test]
    fn a_long_set_up_loop_of_short_kernels_is_not_the_call() {
        let sequence = [vec![9; 1000], [1, 2, 3].repeat(6)].concat();
        let weights =
            Vec::from_iter(sequence.iter().map(|&kernel| if kernel == 9 { 2 } else { 900 }));
        assert_eq!(
            find(&sequence, &weights),
            Some(Repetition { start: 1000, end: 1018, period: 3 })
        );
    }

    #[test]
    fn kernels_in_no_order_and_two_calls_have_no_repetition() {
        let mut random = fastrand::Rng::with_seed(0);
        let shuffled = Vec::from_iter((0..5000).map(|_| random.usize(..3)));
        for sequence in [&shuffled[..], &[1, 2, 3, 1, 2, 3], &[]] {
            assert_eq!(find(sequence, &vec![1; sequence.len()]), None);
        }
    }
}
