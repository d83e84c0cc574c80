//! `baseline`: list, show and remove the stored baselines.

use anstyle::Style;
use trtbench_protocol::error::Result;
use trtbench_protocol::files;

use crate::cli::{BaselineAction, BaselineArgs};
use crate::report::{self, Grid, console};
use crate::side::cargo::Project;
use crate::store::Baselines;

pub fn run(args: &BaselineArgs) -> Result<()> {
    let baselines = Baselines::new(
        args.dir.baseline_dir.as_deref(),
        Project::around().as_ref().map(Project::root),
    );
    match &args.action {
        None | Some(BaselineAction::List) => list(&baselines),
        Some(BaselineAction::Show { name }) => report::show(&baselines.read(name)?),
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
        let cells = baselines.read(&name).map_or(vec!["unreadable".to_owned()], |saved| {
            let at = saved.environment;
            let (commit, machine) =
                (at.git.map(|git| git.short()), at.gpu.map(|gpu| gpu.name).or(at.cpu));
            vec![
                saved.results.len().to_string(),
                commit.unwrap_or_default(),
                format!("{:.10}", at.date),
                format!("{:.40}", machine.unwrap_or_default()),
            ]
        });
        grid.row([name].into_iter().chain(cells), Style::new());
    }
    match grid.is_empty() {
        true => console::print(format_args!(
            "there are no baselines in {}",
            files::near(&baselines.folder)
        )),
        false => console::print(grid),
    }
}
