//! Checks that each misuse of `#[trt_bench]` gives a compile error that points at the mistake.

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
