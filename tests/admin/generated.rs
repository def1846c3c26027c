//! `schema`, `completions` and `man`, given to the programs that read them.

use std::process::Command;

use clap::CommandFactory;
use lab::{Scratch, binary, program, run};
use serde_json::Value;

use super::assert_has;

fn printed(arguments: &[&str]) -> String {
    let mut command = Command::new(binary());
    run(command.args(["--config", "/nonexistent"]).args(arguments)).success()
}

#[test]
fn the_schema_describes_every_setting() {
    let schema: Value = serde_json::from_str(&printed(&["schema"])).unwrap();
    let defaults = serde_json::to_value(kubeha_lb::config::Config::default()).unwrap();
    for key in defaults.as_object().unwrap().keys() {
        assert!(
            schema["properties"][key]["description"].is_string(),
            "{key}"
        );
    }
    assert_eq!(schema["additionalProperties"], false);
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let scratch = Scratch::new();
    let script = scratch.write("completions.bash", printed(&["completions", "bash"]));
    let complete = r#"source "$1"; shift
        COMP_WORDS=(kubeha-lb "$@") COMP_CWORD=$#
        read -r _ _ function _ < <(complete -p kubeha-lb | sed 's/.*-F/complete -F/')
        "$function" kubeha-lb "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let offered = |words: &[&str]| {
        let mut bash = Command::new(program("bash"));
        run(bash.args(["-c", complete, "bash"]).arg(&script).args(words)).success()
    };
    assert_eq!(offered(&["step"]), "step-down\n");
    assert_eq!(offered(&["drain", "--fo"]), "--force\n");
    assert_eq!(offered(&["step-down", "--t"]), "--to\n");
    for shell in ["zsh", "fish"] {
        assert_has(&printed(&["completions", shell]), "wait-ready");
    }
}

#[test]
fn the_manual_formats_cleanly_and_has_every_flag() {
    let scratch = Scratch::new();
    let page = scratch.write("kubeha-lb.1", printed(&["man"]));
    let mut groff = Command::new(program("groff"));
    let output = run(groff
        .args(["-man", "-Tascii", "-P-cbou", "-rLL=400n", "-wall"])
        .arg(page));
    assert_eq!(output.stderr, "");
    let text = output.success();
    for command in kubeha_lb::cli::Cli::command().get_subcommands() {
        assert_has(&text, &format!("kubeha-lb {}", command.get_name()));
        let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
        for flag in shown.filter_map(|flag| flag.get_long()) {
            assert_has(&text, &format!("--{flag}"));
        }
    }
}
