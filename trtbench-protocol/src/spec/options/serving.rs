//! Answers questions about the options for load and generation.

use super::table::ServingOptions;

impl ServingOptions {
    /// Whether no option for load or generation is set.
    pub fn is_empty(&self) -> bool {
        // Naming every field makes the compiler point here when an option is added.
        let Self {
            rates: _,
            arrivals: _,
            arrivals_unit,
            clients: _,
            capacity: _,
            duration_ns,
            max_batches,
            max_wait_ns,
            prompt,
            tokens,
            cache_size,
            encoder,
        } = self;
        !self.is_loaded()
            && max_batches.is_empty()
            && arrivals_unit.is_none()
            && duration_ns.is_none()
            && max_wait_ns.is_none()
            && prompt.is_none()
            && tokens.is_none()
            && cache_size.is_none()
            && encoder.is_none()
    }

    /// Whether any requests are to be served.
    pub fn is_loaded(&self) -> bool {
        !self.rates.is_empty()
            || !self.clients.is_empty()
            || self.arrivals.is_some()
            || self.capacity.is_some()
    }

    /// A copy without the options for batching and generation, which need a model.
    #[must_use]
    pub fn for_single_calls(&self) -> Self {
        Self {
            rates: self.rates.clone(),
            clients: self.clients.clone(),
            arrivals: self.arrivals.clone(),
            arrivals_unit: self.arrivals_unit,
            duration_ns: self.duration_ns,
            capacity: self.capacity,
            ..Self::default()
        }
    }

    /// The largest number of requests that any load run joins into one batch.
    pub fn largest_batch(&self) -> usize {
        self.max_batches.iter().copied().max().unwrap_or(1)
    }
}
