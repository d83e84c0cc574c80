//! What people read in the terminal. `INSTA_UPDATE=always` accepts a change.

use crate::support::*;

fn printed(sandbox: &Sandbox, line: &str) -> String {
    sandbox.finish(sandbox.command(line).env("COLUMNS", "100")).stdout
}

#[test]
fn help() {
    let sandbox = Sandbox::inheriting();
    let mut all = printed(&sandbox, "--help");
    let commands = "run build list compare bisect diagnose tune report baseline archive init setup \
                    doctor cache completions";
    // Most flags are shared, so each command adds only the lines that are new.
    for command in commands.split(' ') {
        let help = printed(&sandbox, &format!("{command} --help"));
        let seen: Vec<Vec<&str>> =
            all.lines().map(|line| line.split_whitespace().collect()).collect();
        let is_new = |line: &&str| !seen.contains(&line.split_whitespace().collect());
        all += &format!(
            "\n== {command}\n{}\n",
            help.lines().filter(is_new).collect::<Vec<_>>().join("\n")
        );
    }
    insta::assert_snapshot!(all);
}

#[test]
fn stored_results_and_their_comparison() {
    let sandbox = Sandbox::inheriting();
    let read = |name: &str| std::fs::read(repository().join("tests/formats").join(name)).unwrap();
    sandbox.write("results.json", read("results-1.json"));
    sandbox.write("baseline.json", read("baseline-1.json"));
    insta::assert_snapshot!("report", printed(&sandbox, "report results.json"));
    let compare = "compare baseline.json baseline.json --limit p50=1us";
    insta::assert_snapshot!("compare", printed(&sandbox, compare));
}
