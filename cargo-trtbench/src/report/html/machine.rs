//! The facts about the machine and the build, at the end of the report.

use trtbench_protocol::error::quoted;

use crate::store::{Build, Environment};

/// Lists the hardware, commit, date, library versions and builds of a run, each with its name.
pub fn facts(environment: &Environment) -> Vec<(&str, String)> {
    let mut facts = Vec::new();
    if let Some(gpu) = &environment.gpu {
        facts.push(("GPU", format!("{}, {}", gpu.name, gpu.memory_bytes)));
        if let Some(driver) = &gpu.driver {
            facts.push(("driver", driver.clone()));
        }
    }
    if let Some(cpu) = &environment.cpu {
        facts.push(("CPU", cpu.clone()));
    }
    if let Some(git) = &environment.git {
        facts.push(("commit", git.short()));
    }
    facts.push(("date", environment.date.clone()));
    facts.push(("trtbench", environment.trtbench.clone()));
    for (name, version) in &environment.libraries {
        facts.push((name, version.clone()));
    }
    for (package, build) in &environment.builds {
        facts.push((package, describe_build(build)));
    }
    facts
}

fn describe_build(build: &Build) -> String {
    let mut parts = Vec::from_iter(build.compiler.clone());
    parts.push(format!("profile {}", build.profile));
    parts.extend(build.settings.iter().map(|(name, value)| format!("{name} {value}")));
    parts.push(format!("features: {}", quoted(&build.features)));
    parts.join(", ")
}
