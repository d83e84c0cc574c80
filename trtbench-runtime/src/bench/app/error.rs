//! The errors that an application's code may return.

use std::error::Error as StdError;

use trtbench_protocol::error::Error;

/// An error that an application's code may return: [`Error`], any boxed error, and whatever
/// converts into one. `Kind` only tells these apart, and is inferred.
pub trait AppError<Kind> {
    #[doc(hidden)]
    fn into_error(self) -> Error;
}

impl<E: Into<Error>> AppError<Error> for E {
    fn into_error(self) -> Error {
        self.into()
    }
}

impl AppError<()> for Box<dyn StdError + Send + Sync + '_> {
    fn into_error(self) -> Error {
        Error::from(self as Box<dyn StdError>)
    }
}

impl AppError<()> for Box<dyn StdError + Send + '_> {
    fn into_error(self) -> Error {
        Error::from(self as Box<dyn StdError>)
    }
}
