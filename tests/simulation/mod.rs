//! Drives the production election through seeded random schedules.
//!
//! `SIMULATION_SCHEDULES=1000000` runs more of them, and `SIMULATION_SEED=N` replays one with a trace.

mod lan;
mod schedule;
mod stories;

use lan::Bug;
use schedule::Check;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect("a whole number"))
}

#[test]
fn random_schedules_keep_every_guarantee() {
    let replay = setting("SIMULATION_SEED");
    let all = 0..setting("SIMULATION_SCHEDULES").unwrap_or(10_000);
    let seeds = replay.map_or(all, |seed| seed..seed + 1);
    let failure = |seed: u64| {
        let outcome = std::panic::catch_unwind(|| schedule::run(seed, None, replay.is_some()));
        let error = match outcome {
            Ok(outcome) => format!("{:?}", outcome.err()?),
            Err(_) => "panicked".to_owned(),
        };
        Some(format!("SIMULATION_SEED={seed}: {error}"))
    };
    let failures: Vec<String> = seeds.filter_map(failure).take(20).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_check_catches_a_planted_bug() {
    for (bug, check) in [
        (Bug::IgnoresArp, Check::Settles),
        (Bug::NeverAsksTheWitness, Check::DoesNoHarm),
        (Bug::TakesHandshakeForService, Check::TakesOver),
    ] {
        let is_caught =
            |seed: u64| schedule::run(seed, Some(bug), false).is_err_and(|(by, _)| by == check);
        let seed = (0..1000).find(|&seed| is_caught(seed));
        let seed = seed.unwrap_or_else(|| panic!("{check:?} missed {bug:?}"));
        assert_eq!(
            schedule::run(seed, None, false),
            Ok(()),
            "the bug is not the cause"
        );
    }
}
