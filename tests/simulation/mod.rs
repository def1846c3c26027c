//! Drives the production election through seeded random schedules.
//!
//! `SIMULATION_SCHEDULES=1000000` runs more of them, and `SIMULATION_SEED=N` replays one with a trace.

mod lan;
mod membership;
mod records;
mod schedule;
mod stories;
mod untidy;

use lan::Bug;
use schedule::{Check, Outcome};

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect("a whole number"))
}

#[test]
fn random_schedules_keep_every_guarantee() {
    run_all(schedule::run, 10_000);
}

#[test]
fn random_untidy_faults_end_in_service_and_nothing_flaps() {
    run_all(untidy::run, 600);
}

#[test]
fn random_comings_and_goings_end_in_one_holder_and_the_same_members() {
    run_all(membership::run, 150);
}

#[test]
fn a_backup_whose_last_holder_is_gone_dials_the_vip_again() {
    for seed in [520, 592, 1141, 1193, 1603, 2875] {
        assert_eq!(membership::run(seed, None, false), Ok(()), "{seed}");
    }
}

#[test]
fn a_successor_that_no_node_answers_is_not_taken_for_deaf() {
    assert_eq!(schedule::run(42_745, None, false), Ok(()));
}

type Schedule = fn(u64, Option<Bug>, bool) -> Outcome;

fn run_all(run: Schedule, count: u64) {
    let replay = setting("SIMULATION_SEED");
    let all = 0..setting("SIMULATION_SCHEDULES").unwrap_or(count);
    let seeds = replay.map_or(all, |seed| seed..seed + 1);
    let failure = |seed: u64| {
        let outcome = std::panic::catch_unwind(|| run(seed, None, replay.is_some()));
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
    for (run, bug, check) in [
        (schedule::run as Schedule, Bug::IgnoresArp, Check::Settles),
        (schedule::run, Bug::NeverAsksTheWitness, Check::DoesNoHarm),
        (
            schedule::run,
            Bug::TakesHandshakeForService,
            Check::TakesOver,
        ),
        (untidy::run, Bug::MissesACopyOfTheVip, Check::Settles),
        (untidy::run, Bug::MissesALostRoute, Check::TakesOver),
        (untidy::run, Bug::IgnoresArp, Check::DoesNoHarm),
        (membership::run, Bug::NeverDials, Check::Settles),
        (membership::run, Bug::NeverIntroduces, Check::Settles),
        (membership::run, Bug::SendsNoRemovals, Check::Forgets),
    ] {
        let is_caught = |seed: u64| run(seed, Some(bug), false).is_err_and(|(by, _)| by == check);
        let seed = (0..1000).find(|&seed| is_caught(seed));
        let seed = seed.unwrap_or_else(|| panic!("{check:?} missed {bug:?}"));
        assert_eq!(run(seed, None, false), Ok(()), "the bug is not the cause");
    }
}
