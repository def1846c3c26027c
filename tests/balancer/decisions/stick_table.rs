use std::time::{Duration, Instant};

use kubeha_lb::pool::{BackendId, StickTable};
use proptest::prelude::*;

use super::{ip, seeded};

const MINUTE: Duration = Duration::from_secs(60);

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn the_table_holds_the_most_recent_clients(
        size in 1..12_usize,
        new_size in 1..12_usize,
        writes in prop::collection::vec((0..24_u32, 0..3_u32), 0..200),
    ) {
        let now = Instant::now();
        let mut table = StickTable::new(size, now);
        let mut newest_first: Vec<(u32, u32)> = Vec::new();
        for (client, backend) in writes {
            table.set(ip(client), BackendId(backend), now + MINUTE);
            newest_first.retain(|(other, _)| *other != client);
            newest_first.insert(0, (client, backend));
            newest_first.truncate(size);
            prop_assert_eq!(table.count(), newest_first.len());
        }
        table.resize(new_size, now);
        newest_first.truncate(new_size);
        for client in 0..24 {
            let expected = newest_first.iter().find(|(other, _)| *other == client);
            let found = table.get(ip(client), now).map(|stuck| stuck.backend.0);
            prop_assert_eq!(found, expected.map(|(_, backend)| *backend));
        }
    }
}

#[test]
fn expired_entries_are_hidden_at_once_and_dropped_in_steps() {
    let now = Instant::now();
    let mut table = StickTable::new(100, now);
    (0..10).for_each(|client| table.set(ip(client), BackendId(1), now + MINUTE));
    table.set(ip(10), BackendId(1), now + 2 * MINUTE);
    let later = now + MINUTE;
    assert_eq!(table.get(ip(0), later), None);
    assert_eq!(table.page(0, 100, later).unwrap().len(), 1);
    for left in [5, 1, 1] {
        table.prune(6, later);
        assert_eq!(table.count(), left);
    }
}
