//! Help, completions, man pages and the manual all describe the real command line.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::boot;
use crate::support::Ran;

/// Each command and group of commands, under its full name.
fn commands() -> Vec<(String, clap::Command)> {
    fn below(name: String, command: &clap::Command) -> Vec<(String, clap::Command)> {
        let members = command.get_subcommands();
        let members = members.flat_map(|sub| below(format!("{name} {}", sub.get_name()), sub));
        let itself = (name.clone(), command.clone());
        members.chain([itself]).collect()
    }
    below("boot".to_owned(), &boot::cli::command())
}

/// Each call of boot in a line of shell must be one that boot accepts.
#[track_caller]
fn assert_parses(line: &str) {
    let words = shlex::split(line).expect(line);
    let calls = words.split(|word| ["&&", "|", ">", ">>"].contains(&word.as_str()));
    for call in calls.filter(|call| call.first().is_some_and(|word| word == "boot")) {
        if let Err(error) = boot::cli::command().try_get_matches_from(call) {
            assert!(!error.use_stderr(), "{line}\n{error}");
        }
    }
}

#[test]
fn every_help_has_an_example_that_parses() {
    boot::cli::command().debug_assert();
    for (name, _) in commands() {
        let help = boot(Path::new("."), &format!("{} --help", &name[4..])).ok();
        let (_, examples) = help.stdout.split_once("Example:\n").expect(&name);
        assert!(examples.contains(&name), "{name}: {examples}");
        examples.lines().for_each(assert_parses);
    }
}

#[test]
fn every_command_has_a_line_in_the_manual() {
    let manual = include_str!("../../docs/commands.md");
    for (name, command) in commands() {
        let listed = manual.contains(&format!("`{name}"));
        assert!(listed || command.has_subcommands(), "{name}");
    }
}

#[test]
fn the_manual_s_command_lines_parse() {
    let mut checked = 0;
    for (_, page) in crate::source::pages() {
        let blocks = page.split("```").skip(1).step_by(2);
        let shell = blocks.filter_map(|block| block.strip_prefix("sh\n"));
        for block in shell.map(|block| block.replace("\\\n", "")) {
            let calls = block.lines().filter(|line| line.starts_with("boot "));
            checked += calls.map(assert_parses).count();
        }
    }
    assert!(checked > 10, "{checked}");
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = boot(Path::new("."), "completion Bash").ok().stdout;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("boot.bash"), script).unwrap();
    for (typed, offered) in [
        ("boot node boo", "bootstrap"),
        ("boot apply --max-f", "--max-failures"),
        ("boot status --output j", "json"),
    ] {
        let tab = r#". ./boot.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _boot boot "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", tab, "bash"]).args(typed.split(' '));
        let ran = Ran::from(bash.current_dir(folder.path()).output().unwrap());
        assert_eq!(ran.ok().stdout.trim(), offered);
    }
    boot(Path::new("."), "completion zsh")
        .ok()
        .says("#compdef boot");
    boot(Path::new("."), "completion csh").exits(2).says("fish");
}

#[test]
fn every_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man/man1");
    boot(folder.path(), &format!("man {}", pages.display())).ok();
    for (name, _) in commands() {
        let page = fs::read_to_string(pages.join(format!("{}.1", name.replace(' ', "-"))));
        let page = page.expect(&name).replace("\\-", "-");
        assert!(page.contains(&name) && page.contains("--output"), "{name}");
    }
    boot(folder.path(), &format!("man {}/boot.1", pages.display()))
        .exits(2)
        .says("cannot write the man pages");
}
