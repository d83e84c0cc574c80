//! Generates a flag for each row in the table of benchmark options. These flags override what a
//! bench file sets.

use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::options::{self, Row};

use crate::suite::Overrides;

/// Defines the flag for one option.
fn flag(option: &'static Row) -> Arg {
    let about = &option.about;
    let flag = Arg::new(option.name)
        .long(option.name)
        .aliases(about.aliases)
        .help(option.help)
        .help_heading(about.heading)
        .conflicts_with_all(about.conflicts);
    if option.is_switch() {
        return flag.action(ArgAction::SetTrue);
    }
    let action = if option.repeats() { ArgAction::Append } else { ArgAction::Set };
    let flag = flag.value_name(about.value).action(action);
    let words = (about.words)();
    if !words.is_empty() {
        let words = PossibleValuesParser::new(words);
        return flag.value_delimiter(',').ignore_case(true).value_parser(words);
    }
    // Each value is parsed once here and thrown away, so that clap names the flag if it is wrong.
    flag.value_parser(move |text: &str| {
        let read = Overrides::default().read(option, text, Path::new(""));
        read.map(|()| text.to_owned()).map_err(|error| error.to_string())
    })
}

/// The values that the command line gives for an option. A switch that is set has one empty value.
fn given_values<'a>(matches: &'a ArgMatches, option: &Row) -> Vec<&'a str> {
    if option.is_switch() {
        return if matches.get_flag(option.name) { vec![""] } else { Vec::new() };
    }
    matches.get_many(option.name).unwrap_or_default().map(String::as_str).collect()
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(options::all().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut overrides = Self::default();
        overrides.update_from_arg_matches(matches)?;
        Ok(overrides)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let here = std::env::current_dir()?;
        for option in options::all() {
            for text in given_values(matches, option) {
                self.read(option, text, &here)
                    .map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, error))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use trtbench_protocol::spec::{Declaration, Source};

    use super::*;
    use crate::suite::options_file::parse;

    fn applied(overrides: &Overrides) -> (Vec<&'static str>, Value) {
        let mut declaration = Declaration::default();
        declaration.settings.source = Some(Source::Model("m.onnx".into()));
        overrides.apply(&mut declaration);
        (declaration.options().map(|option| option.name).collect(), json!(declaration))
    }

    fn from_file(table: Value) -> Result<Overrides> {
        let here = std::env::current_dir()?;
        Ok(parse(table.as_object().unwrap().clone(), "", &here)?.overrides)
    }

    #[test]
    fn each_key_sets_what_its_flag_does_and_nothing_else() {
        for option in options::all() {
            for name in [option.name].iter().chain(option.about.aliases) {
                let example = option.about.example;
                let flag = if option.is_switch() {
                    format!("--{name}")
                } else {
                    format!("--{name}={example}")
                };
                let value = if option.is_switch() { json!(true) } else { json!(example) };
                let matches =
                    Overrides::augment_args(clap::Command::new("")).get_matches_from(["", &flag]);
                let by_flag = applied(&Overrides::from_arg_matches(&matches).unwrap());
                assert_eq!(by_flag.0, [option.name]);
                assert_eq!(by_flag, applied(&from_file(json!({*name: value})).unwrap()));
            }
        }
    }

    #[test]
    fn a_file_has_the_ranges_and_conflicts_of_the_flags() {
        let refusal = |table| from_file(table).err().unwrap().message().to_owned();
        assert_eq!(
            refusal(json!({"optimization_level": 6})),
            "line 1: `optimization-level` cannot be 6"
        );
        assert_eq!(refusal(json!({"seed": [1, 2]})), "line 1: `seed` takes one value");
        assert_eq!(refusal(json!({"cold-l2": "yes"})), "line 1: `cold-l2` cannot be \"yes\"");
        assert!(
            refusal(json!({"no-accuracy": true, "tolerance": "1%"}))
                .contains("cannot be used with")
        );
    }
}
