//! Single rules, each told as a short story in virtual time.

use kubeha_lb::election::{Event, FaultCause, Reason, Rejected};
use kubeha_lb::model::{Capacity, Parting, Role};

use super::lan::{Blocked, Lan, Router, address, ms};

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

fn roll_out(lan: &mut Lan, order: &[usize]) {
    for &node in order {
        lan.reload(node);
        lan.advance(ms(7000));
    }
}

#[test]
fn a_recovered_node_takes_the_vip_back_only_with_preemption() {
    for (preempt, last_holder) in [(false, 1), (true, 0)] {
        let mut lan = settled(&[150, 100, 50], |lan| lan.file.vrrp.preempt = preempt);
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
    let mut lan = settled(&[150, 100, 50], |lan| lan.file.vrrp.preempt = true);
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
            lan.file.vrrp.preempt = true;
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
    let is_raised = |lan: &Lan| lan.election(1).adverts_blocked();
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
    lan.set_relay_stalled(0, true);
    lan.advance(ms(65));
    assert_eq!(lan.holders(), [1]);
    assert_eq!(lan.election(0).role(), Role::Fault);
}

#[test]
fn a_node_whose_link_is_down_sits_out_until_it_is_back() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.set_link_down(0, true);
    lan.advance(ms(365));
    assert_eq!(lan.holders(), [1]);
    assert_eq!(
        lan.election(0).reason(),
        Reason::Fault(FaultCause::LinkDown)
    );
    lan.set_link_down(0, false);
    lan.advance(ms(2000));
    assert_eq!(
        (lan.holders(), lan.election(0).role()),
        (vec![1], Role::Backup)
    );
}

/// The pause is too short to be noticed as one, and yet the master-down timer runs out in it.
#[test]
fn a_briefly_paused_backup_asks_the_witness_before_it_claims() {
    for since_advert in (0..100).step_by(10) {
        for paused_for in (200..400).step_by(10) {
            let mut lan = settled(&[198, 181, 180], |_| {});
            lan.advance(ms(since_advert));
            lan.changes.clear();
            lan.freeze(1);
            lan.advance(ms(paused_for));
            lan.thaw_in_order(1, true);
            lan.advance(ms(500));
            assert_eq!(lan.changes, [], "after a pause of {paused_for} ms");
        }
    }
}

#[test]
fn a_node_that_is_refused_the_vip_stays_silent_and_tries_again_later() {
    let mut lan = settled(&[150], |lan| lan.nodes[0].refuses_lease = true);
    assert_eq!(
        lan.election(0).reason(),
        Reason::Fault(FaultCause::KernelRefused)
    );
    let times_and_roles: Vec<_> = lan
        .changes
        .iter()
        .map(|(at, _, role)| (*at, *role))
        .collect();
    let [
        (refused, Role::Fault),
        (back, Role::Backup),
        (_, Role::Fault),
    ] = times_and_roles[..]
    else {
        panic!("{times_and_roles:?}");
    };
    assert!((ms(5000)..=ms(5500)).contains(&(back - refused)));
    lan.nodes[0].refuses_lease = false;
    lan.advance(ms(6000));
    assert_eq!(lan.holders(), [0]);
}

#[test]
fn a_holder_whose_renewal_is_refused_resigns() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.nodes[0].refuses_lease = true;
    lan.advance(ms(1065));
    assert_eq!(lan.holders(), [1]);
    assert_eq!(lan.election(1).reason(), Reason::HolderResigned);
}

#[test]
fn new_priorities_move_the_vip_only_with_preemption_but_always_choose_the_successor() {
    for (preempt, holder) in [(false, 0), (true, 2)] {
        let mut lan = settled(&[150, 100, 50], |lan| lan.file.vrrp.preempt = preempt);
        lan.file.priorities = vec![50, 100, 150];
        roll_out(&mut lan, &[2, 1, 0]);
        assert_eq!(lan.holders(), [holder]);
        lan.power_off(0);
        lan.advance(ms(365));
        assert_eq!(lan.holders(), [2]);
    }
}

#[test]
fn a_new_interval_or_version_rolls_out_in_any_order_without_the_witness() {
    let no_witness = Blocked {
        service: true,
        channel: true,
        ..Blocked::default()
    };
    for order in [[0, 1, 2], [2, 1, 0]] {
        let mut lan = settled(&[100, 100, 100], |lan| lan.block_all(no_witness));
        let original = lan.file.clone();
        lan.changes.clear();
        lan.file.set_interval(ms(2000));
        roll_out(&mut lan, &order);
        lan.file.use_version_2("secret");
        roll_out(&mut lan, &order);
        lan.file = original;
        roll_out(&mut lan, &order);
        assert_eq!(lan.changes, []);
        lan.power_off(2);
        lan.advance(ms(365));
        assert_eq!(lan.holders(), [1]);
    }
}

#[test]
fn a_connected_node_counts_before_the_others_list_it() {
    let mut lan = settled(&[150, 100, 50], |lan| lan.file.set_listed(2, false));
    assert_eq!(lan.election(0).nodes(), [address(1), address(2)]);
    assert_eq!(lan.election(2).reason(), Reason::HolderAdvertises);
    lan.tell(0, Event::MoveTo(address(2)));
    lan.advance(ms(3000));
    assert_eq!(lan.holders(), [2]);
    assert_eq!(lan.election(0).holder(), Some(address(2)));
    assert_eq!(lan.nodes[0].rejected, None);
}

#[test]
fn a_removed_node_counts_until_its_channel_closes() {
    let mut lan = settled(&[150, 100, 50], |_| {});
    lan.changes.clear();
    lan.file.set_listed(2, false);
    roll_out(&mut lan, &[0, 1]);
    assert_eq!(lan.changes, []);
    assert_eq!(lan.election(0).nodes(), [address(1), address(2)]);
    lan.kill(2);
    lan.advance(ms(10));
    assert_eq!(lan.election(0).nodes(), [address(1)]);
}

#[test]
fn a_host_that_is_neither_listed_nor_connected_is_not_yielded_to() {
    let mut lan = Lan::new(&[100, 200], 1);
    lan.file.set_listed(1, false);
    lan.block_all(Blocked {
        channel: true,
        service: true,
        ..Blocked::default()
    });
    lan.all().for_each(|node| lan.start(node));
    lan.advance(ms(10_000));
    assert!(lan.has_vip(0));
    assert_eq!(lan.nodes[0].rejected, Some((1, Rejected::UnknownSender)));
}

#[test]
fn a_backup_asks_whose_announcement_it_saw() {
    let mut lan = settled(&[150, 100, 50], |lan| {
        lan.block_all(Blocked {
            channel: true,
            ..NO_VRRP
        })
    });
    lan.nodes[2].has_forgotten_macs = true;
    lan.power_off(0);
    lan.advance(ms(1500));
    assert_eq!(lan.election(2).holder(), Some(address(1)));
}

#[test]
fn version_2_waits_three_seconds_and_its_skew() {
    let mut lan = settled(&[150, 100, 50], |lan| lan.file.use_version_2("secret"));
    lan.power_off(0);
    lan.advance(ms(2600));
    assert!(lan.holders().is_empty());
    lan.advance(ms(1015));
    assert_eq!(lan.holders(), [1]);
}

#[test]
fn a_wrong_version_2_password_is_named_and_moves_nothing() {
    let mut lan = settled(&[150, 100], |lan| lan.file.use_version_2("secret"));
    lan.changes.clear();
    lan.file.use_version_2("other");
    lan.reload(1);
    lan.advance(ms(10_000));
    assert_eq!(lan.nodes[1].rejected, Some((0, Rejected::Password)));
    assert!(lan.election(1).adverts_blocked());
    assert_eq!(lan.changes, []);
}

#[test]
fn a_cluster_without_nodes_elects_and_hands_over_by_multicast() {
    let mut lan = settled(&[150, 100, 50], |lan| lan.file.listed = None);
    assert_eq!(lan.holders(), [0]);
    lan.tell(0, Event::Stop);
    lan.advance(ms(200));
    assert_eq!(lan.holders(), [1]);
    lan.start(0);
    lan.advance(ms(2000));
    assert_eq!(lan.holders(), [1]);
    assert_eq!(lan.election(0).holder(), Some(address(1)));
}

/// The master-down time is then shorter than the wait after a probe that was answered.
#[test]
fn a_starting_backup_asks_again_after_an_announcement_even_with_a_short_interval() {
    for phase in (0..1000).step_by(10) {
        let mut lan = settled(&[150, 100], |lan| {
            lan.file.set_interval(ms(50));
            lan.block_all(Blocked {
                channel: true,
                ..NO_VRRP
            });
        });
        lan.kill(1);
        lan.advance(ms(phase));
        lan.changes.clear();
        lan.start(1);
        lan.advance(ms(2000));
        assert_eq!(lan.changes, [], "started at {phase} ms");
    }
}

#[test]
fn a_failed_step_down_leaves_the_node_in_its_place() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.kill(1);
    lan.tell(0, Event::StepDown);
    lan.advance(ms(5000));
    assert!(!lan.election(0).is_leaving());
}

#[test]
fn peers_that_say_goodbye_have_not_been_cut_off() {
    for (parting, priority) in [(Parting::Goodbye, 150), (Parting::Silence, 1)] {
        let mut lan = settled(&[150, 100, 50], |_| {});
        lan.block_all(Blocked {
            channel: true,
            ..Blocked::default()
        });
        (1..3).for_each(|peer| lan.close_channel(peer, 0, parting));
        lan.advance(ms(1000));
        assert_eq!(lan.election(0).advertised_priority(lan.now), Some(priority));
    }
}

#[test]
fn a_successor_that_claims_after_the_holder_has_given_up_keeps_the_vip() {
    let mut lan = settled(&[150, 100], |_| {});
    lan.changes.clear();
    // Only the request is late.
    lan.nodes[0].queue = ms(900);
    lan.tell(0, Event::MoveTo(address(1)));
    lan.advance(ms(1));
    lan.nodes[0].queue = ms(0);
    lan.advance(ms(5000));
    assert_eq!((lan.holders(), lan.changes.len()), (vec![1], 2));
}

#[test]
fn where_no_node_can_serve_on_the_vip_the_tries_grow_rare() {
    let mut lan = settled(&[150, 100, 50], |_| {});
    (lan.nodes.iter_mut()).for_each(|node| node.faults.drops_vip = true);
    let mut tries_in = |minutes: u64| {
        lan.changes.clear();
        lan.advance(ms(minutes * 60_000));
        let is_claim = |(.., role): &&(_, _, Role)| *role == Role::Holder;
        lan.changes.iter().filter(is_claim).count()
    };
    assert!((2..=8).contains(&tries_in(7)));
    assert!(tries_in(13) <= 3);
    assert!(lan.all().all(|node| lan.election(node).outage().is_some()));
}

#[test]
fn behind_a_shaper_a_queue_that_fills_at_once_moves_nothing() {
    for phase in (0..1000).step_by(30) {
        let mut lan = settled(&[150, 100, 50], |lan| lan.nodes[0].is_shaped = true);
        lan.advance(ms(phase));
        lan.changes.clear();
        lan.nodes[0].queue = ms(600);
        lan.advance(ms(5000));
        assert_eq!(lan.changes, [], "filled at {phase} ms");
    }
}

#[test]
fn faults_that_the_holder_has_had_from_the_start_cost_it_the_vip() {
    type Fault = fn(&mut Lan);
    let cases: [(&[u8], Fault); 3] = [
        (&[150, 100, 50], |lan| lan.nodes[0].faults.drops_vip = true),
        (&[150, 50, 100], |lan| {
            lan.router = Router::AnswersPing;
            (
                lan.nodes[0].faults.lacks_route,
                lan.nodes[2].faults.lacks_route,
            ) = (true, true);
        }),
        (&[150, 100], |lan| {
            lan.block_all(Blocked {
                channel: true,
                ..Blocked::default()
            });
            lan.nodes[0].faults.drops_service_port = true;
        }),
    ];
    for (priorities, fault) in cases {
        let mut lan = settled(priorities, fault);
        assert!(lan.serves_clients(), "{priorities:?}");
        lan.changes.clear();
        lan.advance(ms(100_000));
        assert_eq!((lan.holders(), lan.changes.len()), (vec![1], 0));
    }
}

#[test]
fn load_is_no_excuse_for_a_lost_route_but_is_for_lost_large_packets() {
    let mut lan = settled(&[150, 100, 50], |lan| {
        (lan.router, lan.nodes[0].is_shaped) = (Router::AnswersPing, true);
    });
    lan.nodes[0].queue = ms(500);
    lan.advance(ms(3000));
    lan.tell(0, Event::LinkNarrow(true));
    lan.advance(ms(10_000));
    assert_eq!(lan.holders(), [0]);
    lan.nodes[0].faults.lacks_route = true;
    lan.advance(ms(5000));
    assert_eq!(lan.holders(), [1]);
}

#[test]
fn a_step_down_does_not_go_to_a_node_without_a_gateway() {
    let mut lan = settled(&[150, 100], |lan| {
        (lan.router, lan.nodes[1].faults.lacks_route) = (Router::AnswersPing, true);
    });
    lan.changes.clear();
    lan.tell(0, Event::StepDown);
    lan.advance(ms(5000));
    assert_eq!(lan.changes, []);
}

#[test]
fn without_nodes_a_holder_that_replaced_another_is_replaced_in_turn() {
    for (first, second) in [(0, 1), (1, 0)] {
        let mut lan = Lan::new(&[100, 100], 1);
        lan.file.priorities[first] = 150;
        (lan.file.listed, lan.file.vrrp.preempt) = (None, true);
        lan.all().for_each(|node| lan.start(node));
        for (closed, open) in [(first, second), (second, first)] {
            lan.nodes[open].faults.drops_service_port = false;
            lan.advance(ms(10_000));
            lan.nodes[closed].faults.drops_service_port = true;
            lan.advance(ms(5000));
            assert_eq!(lan.holders(), [open]);
        }
    }
}

#[test]
fn a_pair_without_a_channel_finds_the_one_port_that_has_opened() {
    let mut lan = settled(&[150, 100], |lan| {
        lan.block_all(Blocked {
            channel: true,
            ..Blocked::default()
        });
    });
    (lan.nodes.iter_mut()).for_each(|node| node.faults.drops_service_port = true);
    lan.advance(ms(20_000));
    assert_eq!(lan.holders(), [1]);
    lan.nodes[0].faults.drops_service_port = false;
    lan.advance(ms(50_000));
    assert!(lan.serves_clients());
}
