//! Lets a long step report its progress, without knowing who shows it.

use std::sync::OnceLock;

static LISTENER: OnceLock<Box<dyn Fn(String) + Send + Sync>> = OnceLock::new();

/// Sets the function that receives this process's progress reports. Only the first call counts.
pub fn listen(listener: impl Fn(String) + Send + Sync + 'static) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Passes a line of progress to the listener, if there is one.
pub fn report(text: String) {
    if let Some(listener) = LISTENER.get() {
        listener(text);
    }
}
