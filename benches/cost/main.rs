//! What kubeha-lb costs, beside haproxy and nginx in the same run. Needs root and two cores.
//!
//! `cargo bench --bench cost [-- PART… --rounds=N]`; docs/benchmarks.md gives the method.

#[path = "../../tests/lab/mod.rs"]
mod lab;

mod backend;
mod cluster;
mod contender;
mod load;
mod machine;
mod relay;
mod report;
mod scale;

use std::process::ExitCode;

type Part = (&'static str, fn(usize));

const PARTS: [Part; 12] = [
    ("memory", relay::memory),
    ("requests", relay::requests),
    ("bulk", relay::bulk),
    ("connections", relay::connections),
    ("latency", relay::latency),
    ("syscalls", relay::system_calls),
    ("flat", scale::flatness),
    ("table", scale::full_stick_table),
    ("limit", scale::open_file_limit),
    ("fairness", scale::fairness),
    ("storm", cluster::rest_and_storm),
    ("kubectl", cluster::kubectl),
];
const DEFAULT_ROUNDS: usize = 7;

fn main() -> ExitCode {
    let (mut chosen, mut rounds) = (Vec::new(), DEFAULT_ROUNDS);
    for argument in std::env::args().skip(1).filter(|one| one != "--bench") {
        let count = argument.strip_prefix("--rounds=").map(str::parse);
        match (PARTS.iter().find(|(name, _)| *name == argument), count) {
            (Some(part), _) => chosen.push(*part),
            (_, Some(Ok(count @ 1..))) => rounds = count,
            _ => {
                let names = PARTS.map(|(name, _)| name).join(", ");
                eprintln!("`{argument}` is neither --rounds=N nor one of: {names}");
                return ExitCode::from(2);
            }
        }
    }
    machine::prepare();
    println!("{}; {rounds} rounds", machine::describe());
    for (_, part) in if chosen.is_empty() {
        &PARTS[..]
    } else {
        &chosen
    } {
        part(rounds);
    }
    ExitCode::SUCCESS
}
