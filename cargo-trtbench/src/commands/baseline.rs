//! `baseline`: list, show and remove the stored baselines.

use anstyle::Style;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use crate::cli::{BaselineAction, BaselineArgs};
use crate::report::{self, Grid, console};
use crate::side::cargo::Project;
use crate::store::{Baselines, Results};

pub fn run(args: &BaselineArgs) -> Result<()> {
    let project = Project::around();
    let project_root = project.as_ref().map(Project::root);
    let baselines = Baselines::new(args.dir.baseline_dir.as_deref(), project_root);
    match &args.action {
        None | Some(BaselineAction::List) => list(&baselines),
        Some(BaselineAction::Show { name }) => report::show(&baselines.read(name)?, true),
        Some(BaselineAction::Remove { name }) => {
            baselines.remove(name)?;
            console::status("Removed", format_args!("the baseline {name}"));
        }
    }
    Ok(())
}

fn list(baselines: &Baselines) {
    let mut grid = Grid::new(["baseline", "benchmarks", "commit", "date", "machine"]);
    for name in baselines.names() {
        let cells = match baselines.read(&name) {
            Ok(saved) => describe(saved),
            Err(_) => vec!["unreadable".to_owned()],
        };
        grid.row([name].into_iter().chain(cells), Style::new());
    }
    if grid.is_empty() {
        let folder = files::near(&baselines.folder);
        console::print(format_args!("there are no baselines in {folder}"));
    } else {
        console::print(grid);
    }
}

/// The cells that follow a baseline's name in the list.
fn describe(baseline: Results) -> Vec<String> {
    let environment = baseline.environment;
    let commit = environment.git.map(|git| git.short()).unwrap_or_default();
    let day = format!("{:.10}", environment.date);
    let machine = environment.gpu.map(|gpu| gpu.name).or(environment.cpu).unwrap_or_default();
    vec![baseline.results.len().to_string(), commit, day, format!("{machine:.40}")]
}
