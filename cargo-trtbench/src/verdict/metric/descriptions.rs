//! The numbers in the results that are no metrics.
