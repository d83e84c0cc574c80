//! A declaration together with the first fault that was found in it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Declaration;
use crate::error::{Error, Result};

/// A declaration on its way to being planned. A faulty one keeps its lists, so that its benchmarks
/// are listed under their own ids, and each fails with the fault.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Declared {
    pub declaration: Declaration,
    pub fault: Option<Error>,
}

impl Declared {
    /// Returns the value of a step that went well. The error of one that did not becomes the fault,
    /// unless there is an earlier one.
    pub fn record<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(error) => {
                self.fault.get_or_insert(error);
                None
            }
        }
    }

    /// The [parts](Declaration::parts) of the declaration, each with the fault.
    pub fn parts(self) -> Vec<Self> {
        let parts = self.declaration.parts().into_iter();
        parts.map(|declaration| Self { declaration, fault: self.fault.clone() }).collect()
    }
}

impl From<Declaration> for Declared {
    fn from(declaration: Declaration) -> Self {
        Self { declaration, fault: None }
    }
}

/// Version 1 of the protocol sends the fault as the field `error` of the settings.
impl TryFrom<Value> for Declared {
    type Error = serde_json::Error;

    fn try_from(mut message: Value) -> Result<Self, Self::Error> {
        let settings = message.get_mut("settings").and_then(Value::as_object_mut);
        let fault = settings.and_then(|settings| settings.remove("error"));
        Ok(Self {
            declaration: serde_json::from_value(message)?,
            fault: serde_json::from_value(fault.unwrap_or_default())?,
        })
    }
}

impl From<Declared> for Value {
    fn from(declared: Declared) -> Self {
        // Only a path that is not UTF-8 cannot be sent.
        let (mut message, fault) = match serde_json::to_value(&declared.declaration) {
            Ok(message) => (message, declared.fault),
            Err(error) => (Value::Null, Some(error.into())),
        };
        message["settings"]["error"] = serde_json::json!(fault);
        message
    }
}
