//! Generates docs/results.schema.json from the types of the results file.

use serde_json::Value;

use super::file::Results;

/// The JSON schema of a results file.
pub fn schema() -> Value {
    let mut schema = schemars::schema_for!(Results).to_value();
    schema["title"] = "trtbench results and baselines".into();
    schema
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/results.schema.json");
    let text = format!("{:#}\n", schema());
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        std::fs::write(file, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == text,
        "docs/results.schema.json is out of date; run this test with INSTA_UPDATE=always"
    );
}
