//! The table of options agrees with the methods of `Bench` and with the reference page.

use std::path::Path;

use serde_json::json;
use trtbench_protocol::spec::options::{self, Row};
use trtbench_protocol::spec::{Declaration, Declared};
use trtbench_runtime::client::{Client, Options, Program};

use crate::support::*;

/// What a bench file with one function for each of these calls or attribute keys declares.
fn declared(name: &str, settings: &[&str]) -> Vec<Declared> {
    let function = |(at, setting): (usize, &&str)| {
        let (key, call) =
            if setting.starts_with("b.") { ("", *setting) } else { (*setting, "let _ = b") };
        format!(
            "#[trt_bench(model = \"m.onnx\", {key})]\nfn f{at}(b: &mut Bench) -> Result<()> {{ {call}; Ok(()) }}\n"
        )
    };
    let functions: String = settings.iter().enumerate().map(function).collect();
    let mut sandbox = Sandbox::inheriting();
    let source = format!("use std::time::Duration;\nuse trtbench_runtime::*;\n{functions}main!();");
    sandbox.bench_crate(name, repository(), &source);
    let mut cargo = sandbox.program(env!("CARGO"));
    let built = sandbox
        .finish(cargo.args(["build", "--bench=models", "--message-format=json-render-diagnostics"]))
        .exits(0);
    let executable = |line| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    };
    let path = built.stdout.lines().find_map(executable).unwrap();
    let options = Options {
        logs: None,
        timeout: None,
        device: 0,
        interrupted: Default::default(),
        observer: std::sync::Arc::new(|_| ()),
    };
    Client::new(options).unwrap().declarations(&Program { path, ..Program::default() }).unwrap()
}

#[test]
fn each_method_sets_what_its_flag_does_within_the_same_range() {
    let out_of_range =
        ["b.optimization_level(6)", "b.streams(0)", "b.opset(99)", "b.generated_sets(0)"];
    let settings: Vec<&str> =
        options::all().map(|option| option.about.rust).chain(out_of_range).collect();
    let mut declarations = declared("every-option", &settings).into_iter();
    for (option, Declared { declaration: found, fault }) in options::all().zip(&mut declarations) {
        let mut by_flag = Declaration::default();
        let mut by_method = Declaration::default();
        option.read(&mut by_flag, option.about.example, Path::new("")).unwrap();
        option.merge(&mut by_method, &found);
        assert_eq!(json!(by_method), json!(by_flag), "{}", option.name);
        assert_eq!(fault, None);
        assert!(found.options().all(|set| set.about.rust == option.about.rust), "{}", option.name);
    }
    let refusals: Vec<String> =
        declarations.map(|declared| declared.fault.unwrap().to_string()).collect();
    assert!(
        refusals.len() == 4 && refusals.iter().all(|refusal| refusal.contains("cannot be")),
        "{refusals:?}"
    );
}

const INTRODUCTION: &str = "\
# Options

<!-- Generated from trtbench-protocol/src/spec/options/table.rs; see CONTRIBUTING.md. -->

Each option is a flag, a key of an [option file](frameworks.md) without the dashes, and a `Bench` method
or an attribute key in a [bench file](writing-benches.md). The last column says what a flag does to a
value from one of those files. A benchmark or a backend that has no use for an option says so in a warning.
";

fn line(option: &Row) -> String {
    let about = &option.about;
    let mut text =
        option.help.replace(" [default: ", ". Default: ").trim_end_matches(']').to_owned() + ".";
    if let Some((least, most)) = option.range.filter(|range| range.1 < u32::MAX as usize) {
        text += &format!(" Range: {least} to {most}.");
    }
    if let Some(backends) = about.backends {
        text += &format!(" For {}.", trtbench_protocol::error::quoted(backends));
    }
    text.extend(about.aliases.iter().map(|alias| format!(" Also `--{alias}`.")));
    let flag = format!("--{} {}", option.name, about.example);
    format!("| `{}` | `{}` | {text} | {} |\n", flag.trim_end(), about.rust, option.merging())
}

#[test]
fn the_reference_page_is_that_of_the_table() {
    let mut page = INTRODUCTION.to_owned();
    let all = Vec::from_iter(options::all());
    for group in all.chunk_by(|a, b| a.about.heading == b.about.heading) {
        page += &format!("\n## {}\n\n", group[0].about.heading);
        page += "| Flag | In a bench file | Meaning | The flag |\n|---|---|---|---|\n";
        page.extend(group.iter().copied().map(line));
    }
    let file = repository().join("docs/options.md");
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        files::write(&file, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page,
        "run this test with INSTA_UPDATE=always"
    );
}
