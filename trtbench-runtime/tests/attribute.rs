//! Each misuse of `#[trt_bench]` is a compile error on the right span.

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
