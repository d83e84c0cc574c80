//! Prepares a revision for today's bench targets, and compiles each of them there.

use std::collections::BTreeMap;

use cargo_metadata::{Dependency, DependencyKind};
use trtbench_protocol::error::{Error, Result, bail};

use super::bench_file::BenchFile;
use super::lock::Lock;
use super::manifest::Manifests;
use crate::side::cargo::variables::Variables;
use crate::side::cargo::{BenchBinary, Project, package_folder};
use crate::side::revision::loan::Loan;
use crate::side::revision::tree::Revision;

/// The variables that say where libraries are. Without them a bench could not even start.
const LIBRARY_VARIABLES: [&str; 2] = ["ORT_DYLIB_PATH", "LD_LIBRARY_PATH"];

/// The names of a package and of one of its bench targets.
pub type BenchName = (String, String);

/// What came of compiling one of today's bench targets against the old code.
pub enum Attempt {
    Compiled {
        binary: BenchBinary,
        /// The old code's locked dependencies that the bench's own forced to another version.
        upgraded: Vec<String>,
    },
    /// The compiler refused the bench file, for these reasons.
    Refused(String),
    /// Something else than the bench file failed, such as the old library.
    Failed(Error),
}

impl Revision {
    /// Compiles bench targets of `today` in this revision. Nothing else may have been compiled in it.
    pub fn compile_borrowed(
        &mut self,
        today: &Project,
        names: &[BenchName],
    ) -> Result<BTreeMap<BenchName, Attempt>> {
        let old = self.project(today)?;
        let mut benches = Vec::new();
        for name in names {
            benches.push(self.bench_file(today, &old, name)?);
        }
        for bench in &benches {
            self.lend_sources(bench)?;
        }
        let variables = self.lend_variables(today, &old, &benches)?;
        let mut manifests = Manifests::new(self, today, &old);
        for bench in &benches {
            manifests.add_bench(bench)?;
        }
        manifests.write()?;
        let upgraded = self.extend_lock_file(today, &old, &benches)?;

        let mut attempts = BTreeMap::new();
        for (name, bench) in names.iter().zip(&benches) {
            let project = old.for_bench(today, bench.package, bench.target, variables.clone())?;
            let is_wanted = |binary: &BenchBinary| binary.package == name.0;
            let attempt = match self.compile(&project, today) {
                Ok(binaries) => {
                    let Some(binary) = binaries.into_iter().find(is_wanted) else { continue };
                    self.loans.insert(Loan::Bench(bench.root().to_owned()));
                    let upgraded = upgraded.iter().filter(|id| is_compiled(&project, id));
                    Attempt::Compiled { binary, upgraded: upgraded.cloned().collect() }
                }
                Err(error) => {
                    project.bench_errors().map_or(Attempt::Failed(error), Attempt::Refused)
                }
            };
            attempts.insert(name.clone(), attempt);
        }
        // Data comes last, so that no build script of the old code can pick it up.
        for bench in &benches {
            self.lend_named_files(bench)?;
        }
        Ok(attempts)
    }

    fn bench_file<'a>(
        &self,
        today: &'a Project,
        old: &Project,
        (package, target): &BenchName,
    ) -> Result<BenchFile<'a>> {
        let Some(package) = today.member(package) else { bail!("there is no package `{package}`") };
        let mut targets = package.targets.iter();
        let Some(target) = targets.find(|found| found.is_bench() && found.name == *target) else {
            bail!("there is no bench target `{target}`");
        };
        let old_folder =
            old.member(&package.name).and_then(|old| self.original(package_folder(old)));
        let old_folder = old_folder.unwrap_or_else(|| package_folder(package).to_owned());
        BenchFile::new(today, package, target, old_folder)
    }

    /// Today's `[env]` variables that the benches need and the revision lacks. Any other may be what
    /// slowed the code, as a number of threads may.
    fn lend_variables(
        &mut self,
        today: &Project,
        old: &Project,
        benches: &[BenchFile],
    ) -> Result<Variables> {
        let own = old.variables()?;
        let mut lent = Variables::new();
        for (name, mut variable) in today.variables()? {
            let is_for_libraries = LIBRARY_VARIABLES.contains(&name.as_str());
            let Some(bench) =
                benches.iter().find(|bench| is_for_libraries || bench.mentions(&name))
            else {
                continue;
            };
            let loan = Loan::Variable(name.clone());
            if own.contains_key(&name) && !self.pinned.contains(&loan) {
                continue;
            }
            if variable.relative {
                if variable.value.is_file() && self.is_tracked_now(&variable.value) {
                    self.lend(bench, &variable.value)?;
                }
                variable.value = self.provide(&variable.value)?;
            }
            self.loans.insert(loan);
            lent.insert(name, variable);
        }
        Ok(lent)
    }

    /// Locks the benches' dependencies. Returns the old code's dependencies that lost their version.
    fn extend_lock_file(
        &mut self,
        today: &Project,
        old: &Project,
        benches: &[BenchFile],
    ) -> Result<Vec<String>> {
        let own = Lock::read(&old.lock_file())?.without_runtime();
        let file = self.make_room(&today.lock_file())?;
        own.filled_from(&Lock::read(&today.lock_file())?).write(&file)?;
        if old.check_resolution().is_err() {
            // Today's versions do not go with the old ones, so cargo must look for others.
            own.write(&file)?;
            old.check_resolution()?;
        }
        let members = old.metadata.workspace_packages();
        let mut roots: Vec<&Dependency> =
            members.iter().flat_map(|member| &member.dependencies).collect();
        roots.retain(|root| {
            root.kind != DependencyKind::Development || benches.iter().any(|bench| bench.uses(root))
        });
        let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
        Ok(own.lost_in(&Lock::read(&file)?, &roots, &names))
    }
}

/// Whether any version of the package `NAME VERSION` went into a project's benches.
fn is_compiled(project: &Project, id: &str) -> bool {
    let name = id.split(' ').next().unwrap_or(id);
    // Cargo leaves the name out of a git package's id where the repository has that name.
    let is_named =
        |found: &str| found.contains(&format!("#{name}@")) || found.contains(&format!("/{name}"));
    project.units().iter().any(|unit| is_named(&unit.package.repr))
}
