//! Single rules, each told as a short story in virtual time.

use kubeha_lb::election::{Event, Unfit};
use kubeha_lb::model::{Capacity, Role};

use super::lan::{Blocked, Lan, address, ms};

const NO_VRRP: Blocked = Blocked {
    everything: false,
    vrrp: true,
    channel: false,
    service: false,
};

fn settled(priorities: &[u8], prepare: impl FnOnce(&mut Lan)) -> Lan {
    let mut lan = Lan::new(priorities, 1);
    prepare(&mut lan);
    lan.all().for_each(|node| lan.start(node));
    lan.advance(ms(6000));
    lan
}

#[test]
fn a_recovered_node_takes_the_vip_back_only_with_preemption() {
    for (preempt, last_holder) in [(false, 1), (true, 0)] {
        let mut lan = settled(&[150, 100, 50], |lan| lan.preempt = preempt);
        assert_eq!(lan.holders(), [0]);
        lan.power_off(0);
        lan.advance(ms(365));
        assert_eq!(lan.holders(), [1]);
        lan.start(0);
        lan.advance(ms(2000));
        assert_eq!(lan.holders(), [last_holder]);
    }
}

#[test]
fn preemption_undoes_neither_a_step_down_nor_a_chosen_holder() {
    let mut lan = settled(&[150, 100, 50], |lan| lan.preempt = true);
    lan.tell(0, Event::StepDown);
    lan.advance(ms(5000));
    assert_eq!(lan.holders(), [1]);
    lan.all()
        .for_each(|node| lan.tell(node, Event::MoveTo(address(2))));
    lan.advance(ms(5000));
    assert_eq!(lan.holders(), [2]);
}

#[test]
fn a_holder_with_no_successor_stays() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.power_off(1);
    lan.changes.clear();
    lan.tell(0, Event::StepDown);
    lan.advance(ms(5000));
    assert_eq!((lan.holders(), lan.changes.len()), (vec![0], 0));
}

#[test]
fn a_thawed_holder_leaves_the_vip_to_its_successor() {
    for frozen_for in [1300, 2000, 2900, 8000] {
        let mut lan = settled(&[150, 100, 50], |_| {});
        lan.freeze(0);
        lan.advance(ms(frozen_for));
        lan.thaw(0);
        lan.advance(ms(100));
        assert_eq!(lan.holders(), [1], "after {frozen_for} ms");
    }
}

#[test]
fn every_backend_failing_moves_nothing() {
    for firewall in [Blocked::default(), NO_VRRP] {
        let mut lan = settled(&[150, 100, 50], |lan| lan.block_all(firewall));
        lan.changes.clear();
        for capacity in [Capacity::None, Capacity::Ready] {
            // The holder notices the outage first, and the recovery last.
            let order = if capacity == Capacity::None {
                [0, 1, 2]
            } else {
                [2, 1, 0]
            };
            for node in order {
                lan.set_capacity(node, capacity);
                lan.advance(ms(500));
            }
            lan.advance(ms(10_000));
        }
        assert_eq!(lan.changes, []);
    }
}

#[test]
fn a_holder_without_backends_hands_over_and_does_not_preempt_back() {
    for firewall in [
        Blocked::default(),
        Blocked {
            channel: true,
            ..NO_VRRP
        },
    ] {
        let mut lan = settled(&[150, 100, 50], |lan| {
            lan.preempt = true;
            lan.block_all(firewall);
        });
        lan.set_capacity(2, Capacity::None);
        lan.set_capacity(0, Capacity::None);
        lan.advance(ms(4500));
        lan.changes.clear();
        lan.advance(ms(20_000));
        assert_eq!((lan.holders(), lan.changes.len()), (vec![1], 0));
    }
}

#[test]
fn blocked_advertisements_raise_the_alarm_until_they_pass_again() {
    let mut lan = settled(&[150, 100], |lan| lan.block_all(NO_VRRP));
    let is_raised = |lan: &Lan| lan.nodes[1].election.as_ref().unwrap().adverts_blocked();
    assert!(is_raised(&lan));
    lan.block_all(Blocked::default());
    lan.advance(ms(200));
    assert!(!is_raised(&lan));
}

#[test]
fn slow_backends_do_not_make_an_unheard_holder_look_frozen() {
    let mut lan = settled(&[150, 100, 50], |lan| lan.block_all(NO_VRRP));
    lan.kill(2);
    lan.changes.clear();
    lan.slow_backends = true;
    lan.start(2);
    lan.advance(ms(20_000));
    assert_eq!(lan.changes, []);
}

#[test]
fn a_node_that_was_cut_off_leaves_the_vip_with_the_majority() {
    let mut lan = settled(&[150, 100, 50], |_| {});
    for other in [1, 2] {
        lan.blocked[0][other].everything = true;
        lan.blocked[other][0].everything = true;
    }
    lan.advance(ms(5000));
    assert_eq!(lan.holders(), [0, 1]);
    lan.block_all(Blocked::default());
    lan.advance(ms(5000));
    assert_eq!(
        lan.holders(),
        [1],
        "moving back would cut every watch again"
    );
}

#[test]
fn a_node_that_passes_only_arp_draws_no_client_whatever_its_rank() {
    let all_ip = Blocked {
        channel: true,
        service: true,
        ..NO_VRRP
    };
    for (cut_off, serving) in [(0, 1), (1, 0)] {
        let mut lan = settled(&[150, 100, 50], |_| {});
        for other in lan.all() {
            (lan.blocked[cut_off][other], lan.blocked[other][cut_off]) = (all_ip, all_ip);
        }
        lan.advance(ms(500));
        for _ in 0..1000 {
            lan.advance(ms(20));
            assert!(lan.has_vip(serving));
            assert_eq!(lan.nodes[2].arp_cache, Some(serving));
        }
    }
}

#[test]
fn a_stalled_relay_gives_up_the_vip_at_once() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.tell(0, Event::Fitness(Some(Unfit::RelayStalled)));
    lan.advance(ms(65));
    assert_eq!(lan.holders(), [1]);
    assert_eq!(lan.nodes[0].election.as_ref().unwrap().role(), Role::Fault);
}
