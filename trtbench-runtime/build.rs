//! Tells the plugin's build script where the CUPTI code is that its injected library shares.

fn main() {
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=standalone={package}/src/gpu/standalone");
    println!("cargo::rerun-if-changed=build.rs");
}
