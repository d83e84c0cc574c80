//! The flags that set what a bench file could also set, made from the table of options.

use std::path::Path;

use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::options::{self, Row};

use crate::suite::Overrides;

fn flag(option: &'static Row) -> Arg {
    let (about, words) = (&option.about, (option.about.words)());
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
    if !words.is_empty() {
        let words = PossibleValuesParser::new(words);
        return flag.value_delimiter(',').ignore_case(true).value_parser(words);
    }
    // Each value is tried here, so that clap names the flag of a wrong one.
    flag.value_parser(move |text: &str| {
        let read = Overrides::default().read(option, text, Path::new(""));
        read.map(|()| text.to_owned()).map_err(|error| error.to_string())
    })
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
        let mut this = Self::default();
        this.update_from_arg_matches(matches).map(|()| this)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        let here = std::env::current_dir()?;
        for option in options::all() {
            let texts: Vec<&str> = match option.is_switch() {
                true => Vec::from_iter(matches.get_flag(option.name).then_some("")),
                false => matches
                    .get_many(option.name)
                    .into_iter()
                    .flatten()
                    .map(String::as_str)
                    .collect(),
            };
            let read = texts.into_iter().try_for_each(|text| self.read(option, text, &here));
            read.map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, error))?;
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
        (declaration.options().map(|it| it.name).collect(), json!(declaration))
    }

    fn from_file(table: Value) -> Result<Overrides> {
        let here = std::env::current_dir()?;
        Ok(parse(table.as_object().unwrap().clone(), "", &here)?.overrides)
    }

    #[test]
    fn each_key_sets_what_its_flag_does_and_nothing_else() {
        for option in options::all() {
            for name in [option.name].iter().chain(option.about.aliases) {
                let (flag, value) = match option.is_switch() {
                    true => (format!("--{name}"), json!(true)),
                    false => {
                        (format!("--{name}={}", option.about.example), json!(option.about.example))
                    }
                };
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
